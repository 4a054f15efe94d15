# shellcheck shell=bash
from_npm mcp @modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/client@2.6.0 @modelcontextprotocol/server@2.6.0 \
    @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31
