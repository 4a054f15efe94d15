# shellcheck shell=bash
debian cc:gcc curl:curl git:git ip:iproute2 nft:nftables npm:npm /usr/bin/python3:python3 ps:procps
from_npm claude @anthropic-ai/claude-code@2.1.358
from_npm claude-sdk --omit=optional @anthropic-ai/claude-agent-sdk@0.3.358
