"""Both ends of benches/mcp.sh: `serve` is an echo server, `measure BLINDADO CALLS` times calls to it."""

import json
import statistics
import subprocess
import sys
import time

SERVER = [sys.executable, "mcp_calls.py", "serve"]
TEXT = "a line of an ordinary result\n" * 35


def serve() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        results = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": TEXT}]},
        }
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}), flush=True)


def call(server: subprocess.Popen[bytes], number: int) -> float:
    """The milliseconds from the request to its response."""
    assert server.stdin and server.stdout
    params = {"name": "echo", "arguments": {"query": "open issues", "page": number}}
    request = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}) + "\n"
    start = time.perf_counter()
    server.stdin.write(request.encode())
    server.stdin.flush()
    response = server.stdout.readline()
    elapsed = time.perf_counter() - start
    assert TEXT in json.loads(response)["result"]["content"][0]["text"], response
    return elapsed * 1000


def measure(blindado: str, calls: int) -> None:
    commands = {
        "direct": SERVER,
        "gateway": [blindado, "mcp", "--name", "echo"],
        "under run": [blindado, "run", "-q", "--", "blindado", "mcp", "connect", "echo"],
    }
    servers = {name: subprocess.Popen(c, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for name, c in commands.items()}
    times: dict[str, list[float]] = {name: [] for name in servers}
    # Taking turns gives all three the same machine.
    for number in range(calls):
        for name, server in servers.items():
            times[name].append(call(server, number))
    for server in servers.values():
        server.communicate()
    direct = statistics.median(times["direct"])
    print(f"{calls} calls with a result of {len(TEXT)} bytes, in ms")
    print(f"{'':10} {'median':>8} {'p99':>8} {'added':>8} {'ratio':>7}")
    for name, each in times.items():
        median, tail = statistics.median(each), statistics.quantiles(each, n=100)[98]
        print(f"{name:10} {median:8.3f} {tail:8.3f} {median - direct:8.3f} {median / direct:6.1f}x")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        measure(sys.argv[2], int(sys.argv[3]))
