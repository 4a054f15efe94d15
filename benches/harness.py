"""What the benchmarks share: a scratch machine, timing in turns, and tables."""

import ctypes
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from inside import milliseconds

CHECKOUT = Path(__file__).resolve().parent.parent
# target/tools is mounted here, since the checkout may lie where an ordinary user cannot go.
TOOLS = Path("/srv")
INSIDE = ["/usr/bin/python3", "inside.py"]
# Who root measures as.
ORDINARY = 60_998
PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL = 47, 4
ISOLATED = "BLINDADO_BENCH_ISOLATED"

Command = Sequence[str]
Trial = Callable[[], float]


def isolate() -> None:
    """Starts again in new mount and network namespaces, where only loopback exists."""
    if ISOLATED in os.environ:
        return
    if "BLINDADO" not in os.environ:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=CHECKOUT, check=True)
    user = [] if os.getuid() == 0 else ["--map-current-user", "--keep-caps"]
    os.environ[ISOLATED] = "1"
    os.execvp("unshare", ["unshare", "--mount", "--net", *user, sys.executable, "-B", *sys.argv])


@dataclass
class Bench:
    scratch: Path
    sizes: list[int]
    effort: float
    without: list[str]
    has_root: bool
    env: dict[str, str] = field(default_factory=dict)
    targets: list[list[str]] = field(default_factory=list)

    @classmethod
    @contextmanager
    def open(cls, sizes: list[int], effort: float, without: list[str]) -> Iterator["Bench"]:
        """Needs namespaces of its own. Inside, this process is an ordinary user."""
        scratch = Path(tempfile.mkdtemp(prefix="blindado-bench-", dir=os.environ.get("TMPDIR", "/var/tmp")))
        bench = cls(scratch, sizes, effort, without, has_root=os.getuid() == 0)
        try:
            bench.furnish()
            yield bench
        finally:
            if bench.has_root:
                os.setresuid(0, 0, 0)
            shutil.rmtree(scratch)

    def furnish(self) -> None:
        self.scratch.chmod(0o755)
        shutil.copy(os.environ.get("BLINDADO", CHECKOUT / "target/release/blindado"), self.blindado)
        (self.scratch / "inside.py").write_text((CHECKOUT / "benches/inside.py").read_text())
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        if (CHECKOUT / "target/tools").exists():
            subprocess.run(["mount", "--bind", CHECKOUT / "target/tools", TOOLS], check=True)
        if self.has_root:
            os.chown(self.scratch, ORDINARY, ORDINARY)
            os.setgroups([])
            os.setresgid(ORDINARY, ORDINARY, 0)
            os.setresuid(ORDINARY, ORDINARY, 0)
        else:
            ctypes.CDLL(None).prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)

    @contextmanager
    def as_root(self) -> Iterator[None]:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        try:
            yield
        finally:
            os.setresgid(ORDINARY, ORDINARY, 0)
            os.setresuid(ORDINARY, ORDINARY, 0)

    def privileged(self) -> AbstractContextManager[None]:
        """Without root, this process still has the capabilities of its own user namespace."""
        return self.as_root() if self.has_root else nullcontext()

    @property
    def blindado(self) -> str:
        return str(self.scratch / "blindado")

    def caged(self, *flags: str) -> list[str]:
        return [self.blindado, "run", "-q", *flags, "--"]

    def new_project(self, files: int) -> Path:
        """Enters a repository with a secret and this many sources, 20 to a folder, in a new home."""
        home = Path(tempfile.mkdtemp(prefix="home-", dir=self.scratch))
        project = home / "project"
        project.mkdir()
        os.chdir(project)
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(home), "NONO_NO_UPDATE_CHECK": "1"}
        for number in range(files):
            folder = Path(f"src/{number // 1000}/{number // 20 % 50}")
            if number % 20 == 0:
                folder.mkdir(parents=True)
            (folder / f"{number}.c").write_text(f"int value_{number % 100};\n")
        shutil.copy(self.scratch / "inside.py", project)
        Path(".gitignore").write_text(".env\n")
        Path(".env").write_text("API_TOKEN=not-a-real-one\n")
        # git reads every file that is as new as its index.
        time.sleep(1.1)
        self.output(["git", "init", "-q", "-b", "main"])
        self.output(["git", "add", "-A"])
        settings = ["-c", "user.name=Owner", "-c", "user.email=owner@example.com", "-c", "gc.auto=0"]
        self.output(["git", *settings, "commit", "-qm", "start"])
        os.sync()
        return project

    def output(self, command: Command) -> str:
        done = subprocess.run(command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr}")
        return done.stdout

    def timed(self, command: Command, stdin: str = os.devnull) -> Trial:
        env = dict(self.env)
        return lambda: milliseconds(command, env, stdin)

    @contextmanager
    def partner(self, command: Command) -> Iterator["Partner"]:
        pipe = subprocess.PIPE
        with subprocess.Popen(command, env=self.env, stdin=pipe, stdout=pipe, text=True) as process:
            yield Partner(process)

    def medians(self, rounds: int, trials: Mapping[str, Trial], warm_up: int = 1) -> dict[str, float]:
        """The trials take turns, in an order shuffled for each round, so all meet the same machine."""
        results: dict[str, list[float]] = {name: [] for name in trials}
        shuffle = random.Random(0).sample
        for _ in range(warm_up + max(1, round(rounds * self.effort))):
            for name in shuffle(list(trials), len(trials)):
                results[name].append(trials[name]())
        return {name: statistics.median(each[warm_up:]) for name, each in results.items()}

    def at_most(self, what: str, value: float, limit: float, unit: str) -> None:
        self.targets.append([what, f"{round(value, 2):g}{unit}", f"≤ {limit:g}{unit}", "yes" if value <= limit else "**no**"])

    def at_least(self, what: str, value: float, limit: float, unit: str) -> None:
        self.targets.append([what, f"{round(value, 2):g}{unit}", f"≥ {limit:g}{unit}", "yes" if value >= limit else "**no**"])

    def print_targets(self) -> None:
        table("Targets", ["", "Measured", "Target", "Met"], self.targets)


@dataclass
class Partner:
    """A process that answers each line with a line."""

    process: "subprocess.Popen[str]"

    def ask(self, line: str) -> str:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        answer: str = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"{self.process.args!r} ended early")
        return answer

    def timed(self, command: Command, stdin: str = os.devnull) -> Trial:
        """For a partner that is `inside.py time`."""
        return lambda: float(self.ask(json.dumps([command, stdin])))


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    print("|", " | ".join(header), "|")
    print("|---|" + "---:|" * (len(header) - 1))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def ratios(title: str, times: Mapping[str, float], base: str, unit: str) -> None:
    rows = [[name, f"{each:.2f}", f"{each / times[base]:.2f}"] for name, each in times.items()]
    table(title, ["", "ms", f"× {unit}"], rows)
