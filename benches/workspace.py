"""What the views and settling cost in large repositories."""

import os
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

from harness import INSIDE, Bench, Trial, table

STATUS = ["/usr/bin/git", "status", "--porcelain"]
FIND = ["/usr/bin/find", ".", "-printf", "%s %T@\\n"]
SEARCH = ["/usr/bin/rg", "-q", "--stats", "value_7;", "."]
SMALL = 1000
CHANGES = (10, 1000)

Column = dict[str, str]


def run(bench: Bench) -> None:
    bench.new_project(SMALL)
    applied = {SMALL: applying(bench)}
    columns = {}
    for files in bench.sizes:
        bench.new_project(files)
        columns[files] = starts(bench, files) | reading(bench, files) | branching(bench, files)
        applied[files] = applying(bench)
    by_size("Large repositories, ms", columns)
    by_size("Applying a staged run, ms", applied)


def by_size(title: str, columns: dict[int, Column]) -> None:
    rows = [[name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))]
    table(title, ["", *(f"{files:,} files" for files in columns)], rows)


def rounds(files: int) -> int:
    return min(31, max(5, 2_000_000 // files))


def starts(bench: Bench, files: int) -> Column:
    def first(view: str) -> Trial:
        timed = bench.timed([*bench.caged(view), "true"])

        def trial() -> float:
            for cache in Path(bench.env["HOME"]).glob(".local/state/blindado/projects/*/walk-*"):
                cache.unlink()
            return timed()

        return trial

    trials = {
        "A staged run of `true`": bench.timed([*bench.caged("--staged"), "true"]),
        "A staged run, the first time": first("--staged"),
        "A live run of `true`": bench.timed([*bench.caged("--live"), "true"]),
        "A live run, the first time": first("--live"),
        "`find`, with a `stat` of each file": bench.timed(FIND),
    }
    times = bench.medians(rounds(files), {**trials, "git": bench.timed(STATUS)})
    staged, _, _, first_live, find, status = times.values()
    bench.at_most(f"Start, staged, {files:,} files", staged / status, 0.5, "× `git status`")
    bench.at_most(f"First start, live, {files:,} files", first_live / find, 3, "× `find`")
    return {name: f"{times[name]:.0f}" for name in trials}


def reading(bench: Bench, files: int) -> Column:
    launchers = {"native": [], "live": bench.caged("--live"), "staged": bench.caged("--staged")}
    column: Column = {}
    with ExitStack() as stack:
        partners = {name: stack.enter_context(bench.partner([*each, *INSIDE, "time"])) for name, each in launchers.items()}
        for what, command in (("`git status`", STATUS), ("`rg`", SEARCH)):
            times = bench.medians(2 * rounds(files), {name: each.timed(command) for name, each in partners.items()}, 2)
            for view, limit in (("live", 1.1), ("staged", 1.5)):
                bench.at_most(f"{what}, {view}, {files:,} files", times[view] / times["native"], limit, "× native")
            column |= {f"{what}, {name}": f"{each:.0f}" for name, each in times.items()}
    return column


def branching(bench: Bench, files: int) -> Column:
    home = Path(bench.env["HOME"])
    names = (f"job-{number}" for number in count())

    def run(script: str, afresh: bool = False) -> float:
        if afresh:
            subprocess.run(["rm", "-rf", *home.glob(".local/state/blindado/projects/*/checkouts")], check=True)
        os.sync()
        return bench.timed([*bench.caged("--branch", next(names)), "sh", "-c", script])()

    def worktree() -> float:
        os.sync()
        took = bench.timed(["/usr/bin/git", "worktree", "add", "-q", "--detach", str(home / "linked")])()
        bench.output(["git", "worktree", "remove", str(home / "linked")])
        return took

    edit = 'find src/0 -type f | head -10 | while read -r file; do echo >>"$file"; done'
    trials: dict[str, Trial] = {
        "`git worktree add`": worktree,
        "A `--branch` run of `true`": partial(run, "true"),
        "A `--branch` run, the first time": partial(run, "true", True),
        "A `--branch` run that edits 10 files": partial(run, edit),
    }
    run("true")
    times = bench.medians(5, trials)
    native, again, first, _ = times.values()
    for name, took in (("run", again), ("run, the first time", first)):
        bench.at_most(f"A `--branch` {name}, {files:,} files", took / native, 1, "× `git worktree add`")
    return {name: f"{each:.0f}" for name, each in times.items()}


def applying(bench: Bench) -> Column:
    def apply(changed: int) -> float:
        edit = f'find src/0 -type f | head -{changed} | while read -r file; do echo {time.time()} >>"$file"; done'
        bench.output([*bench.caged("--staged", "--review"), "sh", "-c", edit])
        start = time.perf_counter()
        bench.output([bench.blindado, "apply"])
        return (time.perf_counter() - start) * 1000

    times = bench.medians(3, {f"{changed:,} files changed": partial(apply, changed) for changed in CHANGES})
    return {name: f"{each:.0f}" for name, each in times.items()}
