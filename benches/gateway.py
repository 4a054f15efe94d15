"""What the MCP gateway adds to a tool call, beside a direct call to the same server."""

import itertools
import json
import time
from contextlib import ExitStack
from pathlib import Path

from harness import INSIDE, Bench, Partner, Trial, table
from inside import RESULT


def calls(server: Partner) -> Trial:
    numbers = itertools.count()

    def call() -> float:
        number = next(numbers)
        params = {"name": "echo", "arguments": {"query": "open issues", "page": number}}
        request = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
        start = time.perf_counter()
        response = server.ask(request)
        elapsed = time.perf_counter() - start
        assert RESULT in json.loads(response)["result"]["content"][0]["text"], response
        return elapsed * 1000

    return call


def run(bench: Bench) -> None:
    bench.new_project(20)
    config = Path(bench.env["HOME"], ".config/blindado/config.toml")
    config.parent.mkdir(parents=True)
    config.write_text(f'[mcp.servers.echo]\ncommand = "{INSIDE[0]}"\nargs = ["{INSIDE[1]}", "serve"]\n')
    bench.output([bench.blindado, "mcp", "pin", "--yes"])
    commands = {
        "direct": [*INSIDE, "serve"],
        "`blindado mcp`": [bench.blindado, "mcp", "--name", "echo"],
        "from a cage": [*bench.caged(), "blindado", "mcp", "connect", "echo"],
    }
    with ExitStack() as stack:
        trials = {name: calls(stack.enter_context(bench.partner(command))) for name, command in commands.items()}
        times = bench.medians(5000, trials)
    added = {name: each - times["direct"] for name, each in times.items()}
    rows = [[name, f"{each:.3f}", f"{added[name]:.3f}"] for name, each in times.items()]
    table("An MCP tool call with a result of 1 kB", ["", "ms", "Added, ms"], rows)
    bench.at_most("Added by the MCP gateway", added["`blindado mcp`"], 0.2, " ms")
    bench.at_most("Added by the MCP gateway, from a cage", added["from a cage"], 0.2, " ms")
