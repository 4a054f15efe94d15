# shellcheck shell=bash
from_npm codex @openai/codex@0.177.3
from_npm gemini @google/gemini-cli@0.72.0
from_npm opencode opencode-ai@1.19.5
from_pip aider aider-chat==0.86.2
