#!/usr/bin/python3 -B
"""Writes packaging/start.ld, the list of the functions that a hook call and a start run.

It needs root and x86_64. A copy of the executable gets a breakpoint in each function, which is
noted and taken out when it is first reached.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import hook
from harness import CHECKOUT, Bench, Command, isolate

HEAD = """/* Written by benches/order.py. The functions that a hook call runs, then those of a start: side by side,
   they take few page faults. A name that is missing or out of date costs only time. */
SECTIONS { .text.start : {
"""
TAIL = "} } INSERT BEFORE .text;\n"
TRACEME, PEEKUSER, POKEUSER, CONT, SETOPTIONS = 0, 3, 6, 7, 0x4200
# Forks, vforks, clones and execs are followed, and all end with this process.
OPTIONS = 2 | 4 | 8 | 16 | 1 << 20
WAIT_ALL, RIP, BREAKPOINT = 0x40000000, 128, 0xCC

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def functions(executable: str) -> dict[int, str]:
    """By their offset in the file."""
    sections = subprocess.check_output(["objdump", "-h", executable], text=True)
    text = next(line.split() for line in sections.splitlines() if " .text" in line)
    shift = int(text[3], 16) - int(text[5], 16)
    symbols = map(str.split, subprocess.check_output(["nm", "--defined-only", executable], text=True).splitlines())
    return {int(at, 16) - shift: name for at, kind, name in symbols if kind in "tT" and name.startswith(("_ZN", "_R"))}


def file_offset(pid: int, address: int) -> int:
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        bounds, _, offset, *_ = line.split()
        start, end = (int(bound, 16) for bound in bounds.split("-"))
        if start <= address < end:
            return address - start + int(offset, 16)
    raise SystemExit(f"process {pid} stopped outside its memory")


def reached(bench: Bench, command: Command, stdin: str, original: bytes) -> Iterator[tuple[bool, int]]:
    """The offset of each breakpoint that is reached, and whether a hook reached it."""
    with open(stdin) as call:
        first = subprocess.Popen(command, env=bench.env, stdin=call, preexec_fn=lambda: ptrace(TRACEME, 0, 0, 0))
    os.waitpid(first.pid, 0)
    ptrace(SETOPTIONS, first.pid, 0, OPTIONS)
    ptrace(CONT, first.pid, 0, 0)
    with bench.as_root():
        while True:
            pid, status = os.waitpid(-1, WAIT_ALL)
            if not os.WIFSTOPPED(status):
                if pid == first.pid:
                    break
                continue
            if status >> 8 == signal.SIGTRAP:
                address = ptrace(PEEKUSER, pid, RIP, 0) - 1
                offset = file_offset(pid, address)
                yield Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:2] == [b"hook"], offset
                with open(f"/proc/{pid}/mem", "wb") as memory:
                    os.pwrite(memory.fileno(), original[offset : offset + 1], address)
                ptrace(POKEUSER, pid, RIP, address)
            cause = os.WSTOPSIG(status)
            ptrace(CONT, pid, 0, 0 if cause in (signal.SIGTRAP, signal.SIGSTOP) else cause)
    if status != 0:
        raise SystemExit(f"{' '.join(command)} failed")


def pattern(symbol: str) -> str:
    """Without the hashes, which change from build to build."""
    return re.sub(r"17h[0-9a-f]{16}E.*", "17h*", symbol) if symbol.startswith("_ZN") else re.sub(r"\.\w+$", "*", symbol)


def order(bench: Bench) -> list[str]:
    names, original = functions(bench.blindado), Path(bench.blindado).read_bytes()
    patched = bytearray(original)
    for offset in names:
        patched[offset] = BREAKPOINT
    with bench.as_root():
        Path(bench.blindado).write_bytes(patched)
    bench.new_project(100)
    hook.write_inputs()
    outside, inside = [bench.blindado, "hook"], [*bench.caged(), "/run/blindado/bin/blindado", "hook"]
    runs: list[tuple[Command, str]] = [(command, call) for command in (inside, outside) for call in hook.CALLS]
    runs += [([*outside, "--policy", name], hook.COMMAND) for name in hook.FORMATS]
    runs += [([*bench.caged(*flags), "/bin/true"], os.devnull) for flags in (["--allow-host", "a.test"], ["--live"])]
    found = [each for command, stdin in runs for each in reached(bench, command, stdin, original)]
    return list(dict.fromkeys(pattern(names[offset]) for _, offset in sorted(found, key=lambda each: not each[0])))


def main() -> None:
    if os.getuid() != 0 or os.uname().machine != "x86_64" or sys.argv[1:]:
        raise SystemExit(__doc__)
    os.environ["CARGO_PROFILE_RELEASE_STRIP"] = "false"
    isolate()
    with Bench.open([], 1, []) as bench:
        lines = [f"*(.text*.{name})\n" for name in order(bench)]
    (CHECKOUT / "packaging/start.ld").write_text("".join([HEAD, *lines, TAIL]))


if __name__ == "__main__":
    main()
