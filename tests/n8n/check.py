"""Imports the shipped workflows into a real n8n, and uses both. Started by scripts/test-n8n."""

import email
import email.policy
import html
import http.server
import json
import queue
import re
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

N8N = "http://127.0.0.1:5678"
KEY = "a key for this check alone"
WORKFLOWS = Path(__file__).resolve().parents[2] / "packaging/n8n"
mails = queue.Queue()
received = []


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 test\r\n")
        for line in self.rfile:
            if line.startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                message = b"".join(part.removeprefix(b".") for part in iter(self.rfile.readline, b".\r\n"))
                mails.put(email.message_from_bytes(message, policy=email.policy.default).get_content())
            self.wfile.write(b"250 ok\r\n")


class Api(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        received.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def post(url, body, content_type="application/json"):
    headers = {"Content-Type": content_type, "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def wait_until(what, done):
    deadline = time.monotonic() + 900
    while True:
        try:
            if done():
                return
        except urllib.error.URLError:
            pass
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)


def caller():
    """A workflow that stands for an agent: it passes each step that it is sent to the shipped one."""
    inputs = {name: f"={{{{ $json.body.{name} }}}}" for name in ("action", "resource", "method")}
    schema = [{"id": name, "displayName": name, "type": "string"} for name in inputs]
    call = {
        "workflowId": {"__rl": True, "mode": "id", "value": "blindadoCheck"},
        "workflowInputs": {"mappingMode": "defineBelow", "value": inputs, "schema": schema},
    }
    hook = {"httpMethod": "POST", "path": "step", "responseMode": "lastNode"}
    nodes = [("Step", "webhook", 2.1, hook), ("Ask", "executeWorkflow", 1.2, call)]
    return {
        "id": "caller",
        "name": "Caller",
        "active": False,
        "nodes": [
            {"id": n, "name": n, "webhookId": n, "type": f"n8n-nodes-base.{t}", "typeVersion": v, "position": [0, 0], "parameters": p}
            for n, t, v, p in nodes
        ],
        "connections": {"Step": {"main": [[{"node": "Ask", "type": "main", "index": 0}]]}},
    }


def install(n8n, home, project):
    smtp = {"host": "127.0.0.1", "port": 2525, "secure": False, "disableStartTls": True}
    credentials = [
        {"id": "blindadoKey", "name": "blindado key", "type": "crypto", "data": {"hmacSecret": KEY}},
        {"id": "blindadoSmtp", "name": "SMTP account", "type": "smtp", "data": smtp},
    ]
    shipped = [path.read_text().replace("/srv/project", str(project)) for path in sorted(WORKFLOWS.glob("*.json"))]
    workflows = [*map(json.loads, shipped), caller()]
    for kind, items in (("credentials", credentials), ("workflow", workflows)):
        (home / "import.json").write_text(json.dumps(items))
        assert n8n(f"import:{kind}", f"--input={home}/import.json").wait() == 0
    for workflow in workflows:
        assert n8n("publish:workflow", f"--id={workflow['id']}").wait() == 0


def n8n_approves(blindado, home):
    config = home / ".config/blindado"
    config.mkdir(parents=True)
    (config / "key").write_text(KEY + "\n")
    (config / "config.toml").write_text(
        f'[approvals]\nwebhook = "{N8N}/webhook/blindado"\nwebhook_secret_file = "{config}/key"\n'
    )
    forged = json.dumps({"version": 1, "id": "forged", "lines": [], "expires": "2999-01-01T00:00:00Z"})
    assert post(f"{N8N}/webhook/blindado", forged)[0] == 401
    flags = ["-p", "publicador", "--allow-host", "api.example.com", "--resolve", "api.example.com=127.0.0.1"]
    for decision, arrives in (("deny", []), ("approve", ["<b>año</b>".encode()])):
        run = blindado("run", *flags, "--", "curl", "-sSf", "-d", "<b>año</b>", "http://api.example.com/notes")
        mail = mails.get(timeout=120)
        assert "POST api.example.com:80/notes" in html.unescape(mail) and "‹b>año" in mail and "<b>" not in mail, mail
        link = html.unescape(re.search(r'href="([^"]*-waiting/[^"]*)"', mail)[1])
        # A mail scanner follows the link; that is no answer.
        time.sleep(3)
        urllib.request.urlopen(link).close()
        time.sleep(3)
        assert run.poll() is None and received == []
        form = f'--x\r\nContent-Disposition: form-data; name="field-0"\r\n\r\n{decision}\r\n--x--\r\n'
        assert post(link, form, "multipart/form-data; boundary=x")[0] == 200
        assert (run.wait(120) == 0, received) == (decision == "approve", arrives)
        log = blindado("log", stdout=subprocess.PIPE, text=True).communicate()[0]
        assert "by owner (webhook)" in log, log
        print(f"ok: n8n says {decision}")


def n8n_asks(project):
    for verdict, step in (
        ("permit", {"action": "shell.exec", "resource": "cargo test"}),
        ("hold", {"action": "shell.exec", "resource": "git push"}),
        ("deny", {"action": "shell.exec", "resource": "git push --force"}),
        ("deny", {"action": "fs.read", "resource": ".env"}),
        ("deny", {"action": "network.request", "resource": "https://api.example.com/", "method": "POST"}),
        ("permit", {"action": "fs.read", "resource": "a'; touch ran; '$(touch ran)`touch ran`"}),
        ("deny", {"action": "no such action; touch ran", "resource": "x"}),
    ):
        status, answer = post(f"{N8N}/webhook/step", json.dumps(step))
        assert (status, json.loads(answer).get("verdict")) == (200, verdict), (step, answer)
        assert not (project / "ran").exists()
        print(f"ok: {verdict} for {step}")


def main(home):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    project, programs = home / "project", home / "bin"
    project.mkdir()
    programs.mkdir()
    shutil.copy(sys.argv[2], programs / "blindado")
    node = Path(shutil.which("node"))
    plain = {"HOME": str(home), "PATH": f"{programs}:{node.parent}:/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    quiet = ("DIAGNOSTICS", "VERSION_NOTIFICATIONS", "TEMPLATES", "COMMUNITY_PACKAGES", "DYNAMIC_BANNERS")
    settings = {f"N8N_{name}_ENABLED": "false" for name in quiet} | {
        "N8N_LICENSE_AUTO_RENEW_ENABLED": "false",
        "N8N_DISABLED_MODULES": "mcp-registry,insights",
        "N8N_LISTEN_ADDRESS": "127.0.0.1",
        "N8N_LOG_LEVEL": "warn",
        "NODES_EXCLUDE": "[]",
        "WEBHOOK_URL": N8N,
    }

    def n8n(*arguments):
        return subprocess.Popen([node, sys.argv[1], *arguments], env=plain | settings, cwd=home)

    def blindado(*arguments, **options):
        without_caps = ["setpriv", "--ambient-caps=-all"]
        command = [*without_caps, "blindado", *arguments]
        return subprocess.Popen(command, env=plain, cwd=project, stdin=subprocess.DEVNULL, start_new_session=True, **options)

    for port, handler in ((2525, Smtp), (80, Api)):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", port), handler)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
    install(n8n, home, project)
    running = n8n("start")
    try:
        wait_until("n8n", lambda: post(f"{N8N}/webhook/blindado", "{}")[0] == 401)
        wait_until("the caller", lambda: post(f"{N8N}/webhook/step", "{}")[0] != 404)
        n8n_asks(project)
        n8n_approves(blindado, home)
    finally:
        running.terminate()
        running.wait()


with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
    main(Path(scratch))
