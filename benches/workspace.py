"""What the views and settling cost in large repositories."""

import time
from contextlib import ExitStack
from functools import partial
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
        columns[files] = starts(bench, files) | reading(bench, files)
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


def applying(bench: Bench) -> Column:
    def apply(changed: int) -> float:
        edit = f'find src/0 -type f | head -{changed} | while read -r file; do echo {time.time()} >>"$file"; done'
        bench.output([*bench.caged("--staged", "--review"), "sh", "-c", edit])
        start = time.perf_counter()
        bench.output([bench.blindado, "apply"])
        return (time.perf_counter() - start) * 1000

    times = bench.medians(3, {f"{changed:,} files changed": partial(apply, changed) for changed in CHANGES})
    return {name: f"{each:.0f}" for name, each in times.items()}
