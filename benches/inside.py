"""The part of the benchmarks that runs inside cages.

`time` times each command that it reads, which leaves out the cage's start. `serve` is an MCP server.
"""

import json
import os
import sys
import time
from collections.abc import Mapping, Sequence

RESULT = "a line of an ordinary result\n" * 35


def milliseconds(command: Sequence[str], env: Mapping[str, str], stdin: str) -> float:
    """From a process's start to its exit, which must be a success."""
    streams = [(os.POSIX_SPAWN_OPEN, 0, stdin, os.O_RDONLY, 0), (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], list(command), env, file_actions=streams), 0)
    elapsed = time.perf_counter() - start
    if status != 0:
        raise SystemExit(f"{' '.join(command)} exited with {os.waitstatus_to_exitcode(status)}")
    return elapsed * 1000


def serve() -> None:
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": RESULT}]},
    }
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        for command, stdin in map(json.loads, sys.stdin):
            print(milliseconds(command, dict(os.environ), stdin), flush=True)
