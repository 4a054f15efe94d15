"""Whole runs of real work that writes many files, beside the same work with no cage."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import TOOLS, Bench, Command, Trial, table

# benches/install-peers fills this.
WORK = TOOLS / "work"
FILES = 10_000


def run(bench: Bench) -> None:
    rows = [
        compare(bench, f"Unpacking {FILES:,} small files", unpacking(bench), "tree", 9, {"live": 2.5, "staged": 2.5}),
        compare(bench, "`npm ci`", installing(bench), "node_modules", 5, {"live": 1.25, "staged": 1.25}),
        compare(bench, "`cargo build`", building(bench), "target", 3, {"live": 1.25, "staged": 1.25}),
    ]
    table("Whole runs that write, ms", ["", "no cage", "live", "staged"], rows)


def unpacking(bench: Bench) -> Command:
    bench.new_project(100)
    for number in range(FILES):
        folder = Path(f"tree/{number // 20}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.c").write_text(f"int value_{number};\n" * 100)
    bench.output(["tar", "-cf", "tree.tar", "tree"])
    return ["/usr/bin/tar", "-xf", "tree.tar"]


def installing(bench: Bench) -> Command:
    bench.new_project(100)
    for name in ("package.json", "package-lock.json"):
        shutil.copy(WORK / "npm" / name, name)
    shutil.copytree(WORK / "npm/cache", Path(bench.env["HOME"], ".npm"))
    bench.env["PATH"] = f"{WORK}/node/bin:{bench.env['PATH']}"
    return ["/usr/bin/env", "npm", "ci", "--offline", "--no-audit", "--no-fund", "--loglevel=error"]


def building(bench: Bench) -> Command:
    bench.new_project(100)
    shutil.copytree(WORK / "cargo", ".", dirs_exist_ok=True)
    bench.env["PATH"] = f"{WORK}/rust/bin:{bench.env['PATH']}"
    return ["/usr/bin/env", "cargo", "build", "--offline", "--quiet"]


def compare(bench: Bench, name: str, work: Command, made: str, rounds: int, limits: dict[str, float]) -> list[str]:
    def afresh(launcher: Command) -> Trial:
        timed = bench.timed([*launcher, *work])

        def trial() -> float:
            # What an earlier trial saved would spare this one the copying.
            subprocess.run(["rm", "-rf", made, Path(bench.env["HOME"], ".local/state")], check=True)
            os.sync()
            return timed()

        return trial

    launchers = {view: bench.caged(f"--{view}", "--allow-read", str(WORK)) for view in limits}
    times = bench.medians(rounds, {view: afresh(launcher) for view, launcher in {"native": [], **launchers}.items()})
    for view, limit in limits.items():
        bench.at_most(f"{name}, {view}", times[view] / times["native"], limit, "× native")
    return [name, *(f"{each:.0f}" for each in times.values())]
