"""What the views and settling cost in large repositories."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import INSIDE, Bench, table

STATUS = ["/usr/bin/git", "status", "--porcelain"]
FIND = ["/usr/bin/find", ".", "-printf", "%s %T@\\n"]
SMALL = 1000
CHANGES = (10, 1000)

Column = dict[str, str]


def run(bench: Bench) -> None:
    bench.new_project(SMALL)
    applied = {SMALL: applying(bench)}
    columns = {}
    for files in bench.sizes:
        bench.new_project(files)
        columns[files] = starts(bench, files) | statuses(bench, files) | snapshots(bench, files)
        applied[files] = applying(bench)
    by_size("Large repositories, ms", columns)
    by_size("Applying a staged run, ms", applied)


def by_size(title: str, columns: dict[int, Column]) -> None:
    rows = [[name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))]
    table(title, ["", *(f"{files:,} files" for files in columns)], rows)


def rounds(files: int) -> int:
    return min(31, max(5, 2_000_000 // files))


def starts(bench: Bench, files: int) -> Column:
    staged = bench.timed([*bench.caged("--staged"), "true"])

    def first() -> float:
        for cache in Path(bench.env["HOME"]).glob(".local/state/blindado/projects/*/walk-*"):
            cache.unlink()
        return staged()

    times = bench.medians(rounds(files), {"git": bench.timed(STATUS), "again": staged, "first": first})
    bench.at_most(f"Start, staged, {files:,} files", times["again"] / times["git"], 0.5, "× `git status`")
    return {"A staged run of `true`": f"{times['again']:.0f}", "The same, the first time": f"{times['first']:.0f}"}


def statuses(bench: Bench, files: int) -> Column:
    launchers = {"native": [], "live": bench.caged("--live", "--snapshot", "all"), "staged": bench.caged("--staged")}
    with ExitStack() as stack:
        trials = {}
        for name, launcher in launchers.items():
            trials[name] = stack.enter_context(bench.partner([*launcher, *INSIDE, "time"])).timed(STATUS)
            trials[name]()
        times = bench.medians(2 * rounds(files), trials)
    for view, limit in (("live", 1.05), ("staged", 1.5)):
        bench.at_most(f"`git status`, {view}, {files:,} files", times[view] / times["native"], limit, "× native")
    return {f"`git status`, {name}": f"{each:.0f}" for name, each in times.items()}


def snapshots(bench: Bench, files: int) -> Column:
    live = bench.timed([*bench.caged("--live"), "true"])

    def edited() -> float:
        Path("edited").write_text(str(time.time()))
        return live()

    staged = bench.timed([*bench.caged("--staged"), "true"])
    trials = {"find": bench.timed(FIND), "staged": staged, "live": live}
    # An edit in the same rounds would make the next live run read the file again.
    times = bench.medians(rounds(files) // 2 + 1, trials) | bench.medians(3, {"edited": edited}, warm_up=0)
    # A live run scans twice, before and after; all else it shares with a staged one.
    snapshot = (times["live"] - times["staged"]) / 2
    bench.at_most(f"Repeat snapshot, {files:,} files", snapshot / times["find"], 1, "× `find`")
    return {
        "A live run of `true`": f"{times['live']:.0f}",
        "The same, after an edit": f"{times['edited']:.0f}",
        "One repeat snapshot": f"{snapshot:.0f}",
        "`find`, with a `stat` of each file": f"{times['find']:.0f}",
    }


def applying(bench: Bench) -> Column:
    def apply(changed: int) -> float:
        edit = f'find src/0 -type f | head -{changed} | while read -r file; do echo {time.time()} >>"$file"; done'
        bench.output([*bench.caged("--staged", "--review"), "sh", "-c", edit])
        start = time.perf_counter()
        bench.output([bench.blindado, "apply"])
        return (time.perf_counter() - start) * 1000

    times = bench.medians(3, {f"{changed:,} files changed": partial(apply, changed) for changed in CHANGES})
    return {name: f"{each:.0f}" for name, each in times.items()}
