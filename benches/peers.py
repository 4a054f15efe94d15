"""blindado beside other sandboxes: start, memory, downloads and requests."""

import ctypes
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import TOOLS, Bench, Command, Trial, table

OPTIONAL = {
    "sandlock": TOOLS / "sandlock/bin/sandlock",
    "nono": TOOLS / "nono/bin/nono",
    "srt": TOOLS / "srt/node_modules/.bin/srt",
}
HOST = "bench.test"
PORT = 8443
SITE = f"{HOST}:{PORT}"
MS_BIND, MNT_DETACH = 4096, 2
MEGABYTES = 500
REQUESTS = 2000
DIRECT, TUNNELLED, INSPECTED = "no sandbox", "blindado, tunnelled", "blindado, inspected"


def others(bench: Bench, project: Path) -> dict[str, Command]:
    """Each confines writing to the project, and the network to one host."""
    settings = project.parent / "srt.json"
    network = {"allowedDomains": [HOST, "127.0.0.1"], "deniedDomains": []}
    files = {"denyRead": [], "allowWrite": [str(project)], "denyWrite": []}
    settings.write_text(json.dumps({"network": network, "filesystem": files}))
    system = [word for path in ("/usr", "/lib", "/lib64", "/bin", "/etc") if Path(path).exists() for word in ("-r", path)]
    flags = {
        "sandlock": ["run", *system, "-w", "/dev/null", "-w", str(project), "--net-allow", SITE],
        "nono": ["run", "-s", "--allow", str(project), "--allow-domain", HOST],
        "srt": ["-s", str(settings)],
    }
    wanted = {name: path for name, path in OPTIONAL.items() if name not in bench.without}
    for name, path in wanted.items():
        if not path.exists():
            raise SystemExit(f"{name} is missing: run benches/install-peers, or pass --without {name}")
    return {name: [str(path), *flags[name], "--"] for name, path in wanted.items()}


def family(pid: int) -> list[int]:
    children = [int(word) for tasks in Path(f"/proc/{pid}/task").glob("*/children") for word in tasks.read_text().split()]
    return [pid, *(each for child in children for each in family(child))]


def footprint(bench: Bench, launcher: Command) -> tuple[int, list[float]]:
    """The processes around an idle command: their number, and their RSS, PSS and anonymous memory in MiB."""
    with bench.partner([*launcher, "/bin/cat"]) as partner:
        partner.ask("")
        time.sleep(1)
        own = [pid for pid in family(partner.process.pid) if Path(f"/proc/{pid}/comm").read_text() != "cat\n"]
        with bench.privileged():
            lines = [line.split() for pid in own for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()]
    keys = ("Rss:", "Pss:", "Anonymous:")
    return len(own), [sum(int(line[1]) for line in lines if line[0] == key) / 1024 for key in keys]


def start(bench: Bench) -> None:
    bubblewrap = ["/usr/bin/bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--ro-bind", "/", "/"]
    bubblewrap += ["--dev", "/dev", "--proc", "/proc"]

    def pair(project: Path) -> dict[str, Command]:
        return {"bubblewrap": [*bubblewrap, "--bind", str(project), str(project)], "blindado": bench.caged(*allowed)}

    def trials(launchers: dict[str, Command]) -> dict[str, Trial]:
        return {name: bench.timed([*launcher, "/bin/true"]) for name, launcher in launchers.items()}

    allowed = ("--allow-host", SITE)
    project = bench.new_project(100)
    quick = {DIRECT: [], **pair(project), "blindado, live": bench.caged("--live", *allowed)}
    slow = others(bench, project)
    # In rounds of their own, the slow ones do not empty the processor's caches for the quick ones.
    times = bench.medians(200, trials(quick), warm_up=5)
    sizes = {name: footprint(bench, launcher) for name, launcher in quick.items()}
    # sandlock resolves the allowed host when it starts.
    with host_name(bench):
        times |= bench.medians(15, trials(slow))
        sizes |= {name: footprint(bench, launcher) for name, launcher in slow.items()}
    rows = []
    for name, each in times.items():
        count, memory = sizes[name]
        cells = [str(count), *(f"{size:.1f}" for size in memory)]
        rows.append([name, f"{each:.1f}", f"{each / times['bubblewrap']:.2f}", *cells])
    bench.at_most("Start, small project", times["blindado"] / times["bubblewrap"], 2.5, "× bubblewrap")
    bench.at_most("Start, live, small project", times["blindado, live"] / times["bubblewrap"], 3, "× bubblewrap")
    bench.at_most("Idle memory, RSS", sizes["blindado"][1][0], 8, " MiB")
    bench.at_most("Idle processes", sizes["blindado"][0], 2, "")
    if bench.has_root:
        with bench.as_root():
            times = bench.medians(100, trials(pair(bench.new_project(100))), warm_up=5)
        for name, each in times.items():
            rows.append([f"{name}, started by root", f"{each:.1f}", f"{each / times['bubblewrap']:.2f}", *[""] * 4])
    header = ["", "ms", "× bubblewrap", "Processes", "RSS, MiB", "PSS, MiB", "Anonymous, MiB"]
    table("Start to exit of `/bin/true`, and idle memory", header, rows)


@contextmanager
def host_name(bench: Bench) -> Iterator[None]:
    """Has HOST lead to loopback. The mount is undone, since one in /etc changes how a cage is built."""
    hosts = bench.scratch / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {HOST}\n")
    libc = ctypes.CDLL(None)
    with bench.privileged():
        assert libc.mount(bytes(hosts), b"/etc/hosts", None, MS_BIND, None) == 0, "cannot mount on /etc/hosts"
    try:
        yield
    finally:
        with bench.privileged():
            libc.umount2(b"/etc/hosts", MNT_DETACH)


def certify(bench: Bench, folder: Path) -> tuple[Path, Path]:
    """A self-signed certificate for HOST, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    subject = ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=DNS:{HOST}"]
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    bench.output(["openssl", "req", *kind, *subject, "-keyout", str(key), "-out", str(certificate)])
    return certificate, key


@contextmanager
def server(bench: Bench) -> Iterator[Path]:
    """nginx on loopback. Yields its certificate."""
    folder = bench.scratch / "site"
    folder.mkdir(exist_ok=True)
    certificate, key = certify(bench, folder)
    (folder / "small").write_text("ok\n")
    with (folder / "large").open("wb") as large:
        large.truncate(MEGABYTES * 10**6)
    temporary = "".join(f"{name}_temp_path .;" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; keepalive_requests 1000000; {temporary}
            ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key};
            server {{ listen 127.0.0.1:{PORT} ssl; root {folder}; }}
        }}""")
    with subprocess.Popen(["/usr/sbin/nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as nginx:
        try:
            while nginx.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                        break
                time.sleep(0.05)
            yield certificate
        finally:
            nginx.terminate()


def network(bench: Bench) -> None:
    project = bench.new_project(20)
    pinned = ("--resolve", f"{HOST}=127.0.0.1")
    peers = others(bench, project)
    launchers = {
        DIRECT: [],
        TUNNELLED: bench.caged(*pinned, "--tunnel", SITE),
        INSPECTED: bench.caged(*pinned, "--allow-host", SITE),
        **peers,
    }

    def seconds(name: str, path: str, size: int) -> float:
        """Timed by curl, which leaves out the sandbox's start."""
        trust = [] if name == INSPECTED else ["--cacert", "site.crt"]
        curl = ["curl", "-fsS", *trust, "-o", os.devnull, "-w", "%{time_total} %{size_download}\\n"]
        lines = [line.split() for line in bench.output([*launchers[name], *curl, f"https://{SITE}/{path}"]).splitlines()]
        assert sum(int(line[1]) for line in lines) == size, f"{name} did not get all of {path}"
        return sum(float(line[0]) for line in lines)

    def each(path: str, size: int) -> dict[str, float]:
        trials = {name: partial(seconds, name, path, size) for name in launchers}
        # sandlock's downloads would take most of the time.
        slow = {name: trials.pop(name) for name in ["sandlock"] if name in trials}
        return bench.medians(21, trials) | bench.medians(3, slow, warm_up=0)

    with host_name(bench), server(bench) as certificate:
        Path("site.crt").write_text(certificate.read_text())
        bench.env["SSL_CERT_FILE"] = str(project / "site.crt")
        rate = {name: MEGABYTES / took for name, took in each("large", MEGABYTES * 10**6).items()}
        delay = {name: took / REQUESTS * 1e6 for name, took in each(f"small?[1-{REQUESTS}]", 3 * REQUESTS).items()}
    rows = [
        [name, f"{rate[name]:.0f}", f"{rate[name] / rate[DIRECT]:.2f}"]
        + [f"{delay[name]:.0f}", f"{delay[name] / delay[DIRECT]:.2f}"]
        for name in launchers
    ]
    table("HTTPS", ["", "Download, MB/s", "× direct", "Keep-alive request, µs", "× direct"], rows)
    bench.at_least("Download, tunnelled", rate[TUNNELLED] / rate[DIRECT], 0.85, "× direct")
    if peers:
        best = max(rate[name] for name in peers)
        bench.at_least("Download, tunnelled", rate[TUNNELLED] / best, 1, "× the best peer")
    bench.at_least("Download, inspected", rate[INSPECTED] / rate[DIRECT], 0.6, "× direct")
    bench.at_most("Keep-alive request, tunnelled", delay[TUNNELLED] / delay[DIRECT], 1.7, "× direct")
    bench.at_most("Keep-alive request, inspected", delay[INSPECTED] / delay[DIRECT], 2.5, "× direct")
