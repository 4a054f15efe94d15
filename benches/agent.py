"""A whole run of real Claude Code against a scripted model, in a project with many dependency files."""

import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

from harness import TOOLS, Bench, Command, ratios
from peers import HOST, OPTIONAL, certify, host_name

# scripts/test-tools installs it.
CLAUDE = TOOLS / "claude/node_modules/.bin/claude"
PORT = 8080
DEPENDENCIES = 20_000
CALLS = 20
IDLE_HOOKS = "no cage, with hooks that do nothing"


def call(number: int) -> dict[str, Any]:
    """In turn it reads, searches, writes, runs a command and asks git."""
    source = str(Path(f"src/0/0/{number}.c").absolute())
    name, arguments = [
        ("Read", {"file_path": source}),
        ("Bash", {"command": f"grep -rl value_{number} src | wc -l"}),
        ("Write", {"file_path": f"{source}.new", "content": "int one;\n"}),
        ("Bash", {"command": f"cat src/0/0/*.new | wc -l && rm src/0/0/{number - 1}.c.new"}),
        ("Bash", {"command": "git status --short"}),
    ][number % 5]
    return {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": arguments}


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    # The tools' results in the last whole conversation.
    results: ClassVar[list[dict[str, Any]]] = []

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn = sum(message["role"] == "assistant" for message in asked["messages"])
        is_call = bool(asked.get("tools")) and turn < CALLS
        if turn == CALLS:
            blocks = [block for message in asked["messages"] for block in message["content"]]
            Model.results[:] = [block for block in blocks if isinstance(block, dict) and block["type"] == "tool_result"]
        block = call(turn) if is_call else {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "done"}
        if is_call:
            delta, block["input"] = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}, {}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": asked["model"], "content": []}
        events: list[dict[str, Any]] = [
            {"type": "message_start", "message": {**message, "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if is_call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def model(certificate: Path, key: Path) -> Iterator[None]:
    with ThreadingHTTPServer(("127.0.0.1", PORT), Model) as server:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def peers(bench: Bench, home: Path, temporary: Path) -> dict[str, Command]:
    """Each may write the home, where the agent keeps its state, and reach the model."""
    settings = home / "srt.json"
    network = {"allowedDomains": [HOST, "127.0.0.1"], "deniedDomains": []}
    files = {"denyRead": [], "allowWrite": [str(home), str(temporary), "/tmp/claude"], "denyWrite": []}
    settings.write_text(json.dumps({"network": network, "filesystem": files}))
    writable = [word for path in (home / "project", home / "claude", temporary) for word in ("--allow", str(path))]
    readable = ["--read", str(TOOLS / "claude"), "--read-file", "/etc/gitconfig", "--read-file", "/etc/bash.bashrc"]
    flags = {
        "srt": ["-s", str(settings)],
        "nono": ["run", "-s", *writable, *readable, "--allow-domain", HOST],
    }
    return {name: [str(OPTIONAL[name]), *words, "--"] for name, words in flags.items() if name not in bench.without}


def run(bench: Bench) -> None:
    home = bench.new_project(200).parent
    for number in range(DEPENDENCIES):
        folder = Path(f"node_modules/package-{number // 40}/{number // 10 % 4}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.js").write_text("module.exports = 1;\n")
    Path(".git/info/exclude").write_text("node_modules\n")
    for folder in (home / "claude", home / "tmp"):
        folder.mkdir()
    certificate, key = certify(bench, home / "tmp")
    bench.env |= {
        "SSL_CERT_FILE": str(certificate),
        "NODE_EXTRA_CA_CERTS": str(certificate),
        "ANTHROPIC_API_KEY": "sk-ant-api03-FAKE0123456789abcdefghijklmnopqrstuvwxyz",
        "ANTHROPIC_BASE_URL": f"https://{HOST}:{PORT}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CONFIG_DIR": str(home / "claude"),
        "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
    }
    launchers = {
        "no cage": [],
        IDLE_HOOKS: [],
        **{f"blindado, {view}": bench.caged(f"--{view}") for view in ("live", "staged")},
        **peers(bench, home, home / "tmp"),
    }
    claude = [str(CLAUDE), "-p", "go", "--dangerously-skip-permissions"]

    # What Claude Code itself spends on having a hook before and after each call.
    idle = [{"matcher": "*", "hooks": [{"type": "command", "command": "/bin/true"}]}]
    hooks = ["--settings", json.dumps({"hooks": {"PreToolUse": idle, "PostToolUse": idle}})]

    def whole(name: str) -> float:
        Model.results.clear()
        took = bench.timed([*launchers[name], *claude, *(hooks if name == IDLE_HOOKS else [])])()
        failed = [result for result in Model.results if result.get("is_error")]
        assert len(Model.results) == CALLS and not failed, f"under {name}: {failed[:1]}"
        return took

    with host_name(bench), model(certificate, key):
        times = bench.medians(15, {name: partial(whole, name) for name in launchers})
    ratios(f"Claude Code, {CALLS} tool calls", times, "no cage", "no cage")
    best = min((took for name, took in times.items() if name in OPTIONAL), default=None)
    for view in ("live", "staged"):
        bench.at_most(f"Claude Code, {view}", times[f"blindado, {view}"] / times["no cage"], 1.1, "× no cage")
        if best:
            bench.at_most(f"Claude Code, {view}", times[f"blindado, {view}"] / best, 1, "× the best peer")
