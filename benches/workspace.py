"""What the views and settling cost in a large repository."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import INSIDE, Bench, ratios, table

STATUS = ["/usr/bin/git", "status", "--porcelain"]
NATIVE = "`git status`, native"
FIND = "`find`, with a `stat` of each file"
SMALL = 1000
CHANGES = (10, 1000)


def run(bench: Bench) -> None:
    bench.new_project(SMALL)
    small = applying(bench)
    bench.new_project(bench.files)
    views(bench)
    snapshots(bench)
    large = applying(bench)
    rows = [[f"{changed:,} files changed", f"{small[changed]:.1f}", f"{large[changed]:.1f}"] for changed in CHANGES]
    table("Applying a staged run", ["", f"{SMALL:,} files, ms", f"{bench.files:,} files, ms"], rows)


def views(bench: Bench) -> None:
    staged = bench.timed([*bench.caged("--staged"), "true"])

    def cold() -> float:
        for cache in Path(bench.env["HOME"]).glob(".local/state/blindado/projects/*/walk-*"):
            cache.unlink()
        return staged()

    times = bench.medians(21, {NATIVE: bench.timed(STATUS), "staged": staged, "staged, first time": cold})
    ratios(f"Start to exit of `true`, {bench.files:,} files", times, NATIVE, "`git status`")
    bench.at_most(f"Start, staged, {bench.files:,} files", times["staged"] / times[NATIVE], 0.5, "× `git status`")

    launchers = {NATIVE: [], "live": bench.caged("--live", "--snapshot", "all"), "staged": bench.caged("--staged")}
    with ExitStack() as stack:
        trials = {}
        for name, launcher in launchers.items():
            trials[name] = stack.enter_context(bench.partner([*launcher, *INSIDE, "time"])).timed(STATUS)
            trials[name]()
        times = bench.medians(31, trials)
    ratios(f"`git status` inside, warm, {bench.files:,} files", times, NATIVE, "native")
    for view, limit in (("live", 1.05), ("staged", 1.5)):
        bench.at_most(f"`git status`, {view}", times[view] / times[NATIVE], limit, "× native")


def snapshots(bench: Bench) -> None:
    live = bench.timed([*bench.caged("--live"), "true"])

    def edited() -> float:
        Path("edited").write_text(str(time.time()))
        return live()

    trials = {
        FIND: bench.timed(["/usr/bin/find", ".", "-printf", "%s %T@\\n"]),
        "a staged run": bench.timed([*bench.caged("--staged"), "true"]),
        "a live run": live,
        "a live run after an edit": edited,
    }
    times = bench.medians(9, trials)
    # A live run scans twice, before and after; all else it shares with a staged one.
    times["a repeat snapshot"] = (times["a live run"] - times["a staged run"]) / 2
    ratios(f"Snapshots, {bench.files:,} files", times, FIND, "`find`")
    bench.at_most("Repeat snapshot", times["a repeat snapshot"] / times[FIND], 1, "× `find`")


def applying(bench: Bench) -> dict[int, float]:
    def apply(changed: int) -> float:
        edit = f'find src/0 -type f | head -{changed} | while read -r file; do echo {time.time()} >>"$file"; done'
        bench.output([*bench.caged("--staged", "--review"), "sh", "-c", edit])
        start = time.perf_counter()
        bench.output([bench.blindado, "apply"])
        return (time.perf_counter() - start) * 1000

    return {changed: bench.medians(5, {"": partial(apply, changed)})[""] for changed in CHANGES}
