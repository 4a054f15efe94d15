"""An agent's tool loop that asks blindado before each call.

Reads calls from standard input, one a line, as a model might make them:
{"tool": "read_file", "input": "README.md"}
"""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

EXIT_STATUS = {"permit": 0, "deny": 1, "hold": 3}


def check(action: str, resource: str) -> tuple[str, str]:
    """The verdict and its reason. Whatever goes wrong is a denial."""
    command = ["blindado", "check", "--json", "--action", action, "--resource", "-"]
    try:
        answer = subprocess.run(command, input=resource, capture_output=True, text=True, timeout=30)
        decision = json.loads(answer.stdout)
        if EXIT_STATUS[decision["verdict"]] == answer.returncode:
            return decision["verdict"], decision["reason"]
    except (OSError, ValueError, KeyError, subprocess.TimeoutExpired):
        pass
    return "deny", "blindado gave no answer"


def read_file(path: str) -> str:
    return Path(path).read_text()


def run_command(command: str) -> str:
    return subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout


TOOLS: dict[str, tuple[str, Callable[[str], str]]] = {
    "read_file": ("fs.read", read_file),
    "run_command": ("shell.exec", run_command),
}


def call_tool(name: str, argument: str) -> str:
    """What the model gets back. An agent with a person at hand would ask them about a hold."""
    action, tool = TOOLS[name]
    verdict, reason = check(action, argument)
    return tool(argument) if verdict == "permit" else f"not done ({verdict}): {reason}"


if __name__ == "__main__":
    for line in sys.stdin:
        call = json.loads(line)
        print(json.dumps(call_tool(call["tool"], call["input"])))
