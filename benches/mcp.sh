#!/bin/bash
# What the MCP gateway adds to a tool call, beside a direct call to the same server.
# Usage: benches/mcp.sh [CALLS]
set -euo pipefail
blindado=$(realpath "${BLINDADO:-target/release/blindado}")
scratch=$(mktemp -d /var/tmp/blindado-bench-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/project" "$scratch/.config/blindado"
cp "$(dirname "$0")/mcp_calls.py" "$scratch/project"
cat >"$scratch/.config/blindado/config.toml" <<'TOML'
[mcp.servers.echo]
command = "/usr/bin/python3"
args = ["mcp_calls.py", "serve"]
TOML
cd "$scratch/project"
clean=(env -i "HOME=$scratch" PATH=/usr/bin:/bin)
"${clean[@]}" "$blindado" mcp pin --yes >/dev/null
"${clean[@]}" /usr/bin/python3 mcp_calls.py measure "$blindado" "${1:-10000}"
