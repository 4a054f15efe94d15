"""A whole hook process beside /bin/true, outside a cage and inside one, and the cost of many rules."""

import json
from pathlib import Path

from harness import INSIDE, Bench, ratios

TRUE = "`/bin/true`"
COMMAND = "a command"
CALLS = {
    "a read": ("Read", "file_path", "src/0/0/1.c"),
    COMMAND: ("Bash", "command", "cd src && cargo test 2>&1 | tail -n 20; git status --short"),
}
LARGE = ("Bash", "command", "".join(f"echo line {number}; " for number in range(100_000, 155_000)))
RULES = [
    ("fs.read", "path", "**/private-{}/**"),
    ("fs.write", "path", "src/module-{}/*.rs"),
    ("shell.exec", "command", "deploy-{}"),
    ("network.request", "url", "https://host-{}.example.com/admin/**"),
]
FORMATS = {
    "rules.toml": '[[rule]]\nname = "rule-{}"\nverdict = "deny"\naction = "{}"\n{} = "{}"\n\n',
    "rules.policy": "deny:\n  name = rule-{}\n  tool = {}\n  {} = {}\n\n",
}


def write_call(name: str, tool: str, key: str, value: str) -> None:
    Path(name).write_text(json.dumps({"cwd": str(Path.cwd()), "tool_name": tool, "tool_input": {key: value}}))


def write_inputs() -> None:
    for name, call in {**CALLS, "large": LARGE}.items():
        write_call(name, *call)
    for name, form in FORMATS.items():
        rules = [(action, key, value.format(number)) for number in range(250) for action, key, value in RULES]
        Path(name).write_text("".join(form.format(number, *rule) for number, rule in enumerate(rules)))


def run(bench: Bench) -> None:
    bench.new_project(20)
    write_inputs()
    hook = [bench.blindado, "hook"]
    many = {f"a command, 1,000 more rules in `{name}`": [*hook, "--policy", name] for name in FORMATS}
    trials = {TRUE: bench.timed(["/bin/true"])} | {name: bench.timed(hook, name) for name in CALLS}
    times = bench.medians(300, trials | {name: bench.timed(command, COMMAND) for name, command in many.items()})
    times |= bench.medians(5, {"a command of 1 MB": bench.timed(hook, "large")})
    ratios("A hook call outside a cage", times, TRUE, TRUE)
    bench.at_most("Hook call, outside a cage", times[COMMAND] / times[TRUE], 5, "× `/bin/true`")
    bench.at_most("Added by 1,000 rules", max(times[name] for name in many) - times[COMMAND], 5, " ms")

    with bench.partner([*bench.caged(), *INSIDE, "time"]) as cage:
        hook = ["/run/blindado/bin/blindado", "hook"]
        times = bench.medians(300, {TRUE: cage.timed(["/bin/true"])} | {name: cage.timed(hook, name) for name in CALLS})
    ratios("A hook call inside a cage", times, TRUE, TRUE)
    bench.at_most("Hook call, inside a cage", times[COMMAND] / times[TRUE], 5, "× `/bin/true`")
