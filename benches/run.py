#!/usr/bin/python3 -B
"""Runs the benchmarks, and prints their results as Markdown. docs/performance.md has the method.

BLINDADO names the executable; without it, a release build is made.
"""

import argparse
import os
import platform
from collections.abc import Callable
from pathlib import Path

import agent
import gateway
import hook
import peers
import work
import workspace
from harness import Bench, isolate

SUITES: dict[str, Callable[[Bench], None]] = {
    "agent": agent.run,
    "start": peers.start,
    "network": peers.network,
    "hook": hook.run,
    "gateway": gateway.run,
    "workspace": workspace.run,
    "work": work.run,
}
PEERS = ["start", "network"]


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{len(os.sched_getaffinity(0))} cores of {model}, Linux {platform.release()}, load {os.getloadavg()[0]:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = ", ".join(SUITES)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{choices}, or peers for start and network [all]")
    parser.add_argument("--files", type=int, action="append", help="in a large repository [50000 and 500000]")
    parser.add_argument("--effort", type=float, default=1, help="multiplies the number of rounds [1]")
    parser.add_argument("--without", action="append", default=[], choices=peers.OPTIONAL, help="leave out a peer")
    options = parser.parse_args()
    names = [name for word in options.suites or SUITES for name in (PEERS if word == "peers" else [word])]
    if unknown := set(names) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)}")
    isolate()
    print(machine(), flush=True)
    with Bench.open(options.files or [50_000, 500_000], options.effort, options.without) as bench:
        for name in names:
            SUITES[name](bench)
        bench.print_targets()


if __name__ == "__main__":
    main()
