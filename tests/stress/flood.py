"""Runs in a cage and floods its supervisor in the way that the arguments name.

It prints a line before the flood and one after it, and waits for a line on stdin each time.
"""

import json
import resource
import select
import socket
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

PROXY = ("127.77.0.1", 3128)
DNS = ("127.77.0.1", 53)
HOOK = "/run/blindado/hook.sock"
MCP = "/run/blindado/mcp.sock"
MIB = 1 << 20


def connect(address):
    if isinstance(address, tuple):
        return socket.create_connection(address)
    client = socket.socket(socket.AF_UNIX)
    client.connect(address)
    return client


def query(name):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return b"\0\1\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1"


def ask(*actions):
    message = {"ask": {"actions": actions, "never_ask": True}}
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def shell(command):
    return {"shell": {"command": command, "cwd": "/"}}


def call_hook(line):
    with connect(HOOK) as client, suppress(ConnectionError):
        client.sendall(line)
        return client.makefile("rb").readline()


def is_served():
    assert urllib.request.urlopen("http://a.test/").read() == b"hello"
    assert socket.gethostbyname("a.test").startswith("127.78.")
    assert b'"deny"' in call_hook(ask(shell("sudo true")))


def look_up(domain, count):
    client = socket.socket(type=socket.SOCK_DGRAM)
    client.connect(DNS)
    for start in range(0, count, 50):
        for n in range(start, start + 50):
            client.send(query(f"{n}.{'x' * 63}.{'y' * 63}.{'z' * 63}.{domain}"))
        for _ in range(50):
            client.recv(512)


def denied_names(count):
    look_up("denied.test", count)


def allowed_names(count):
    look_up("wild.test", count)


def denied_requests(count):
    with connect(PROXY) as client:
        answers = client.makefile("rb")
        for n in range(count):
            client.sendall(f"DELETE http://a.test/{n}{'x' * 4000} HTTP/1.1\r\nHost: a.test\r\n\r\n".encode())
            assert b" 403 " in answers.readline()
            while answers.readline().strip():
                pass
            answers.readline()


def short_connections(count):
    for n in range(count):
        with connect([PROXY, ("127.78.9.9", 80), DNS][n % 3]) as client, suppress(ConnectionError):
            client.sendall(b"\xff" * 50)
            client.recv(999)


def unfinished_heads(count):
    clients = [connect(PROXY) for _ in range(count)]
    for client in clients:
        with suppress(ConnectionError):
            client.sendall(b"GET http://a.test/ HTTP/1.1\r\nX: " + b"x" * 60_000)
    is_served()
    return clients


def stall(count, port, opening):
    """Sends on each connection until it takes no more. Nobody reads, at either end."""
    clients = [connect(("a.test", port)) for _ in range(count)]
    waiting, block = select.poll(), b"x" * MIB
    for client in clients:
        client.sendall(opening)
        client.setblocking(False)
        waiting.register(client, select.POLLOUT)
    by_number = {client.fileno(): client for client in clients}
    while ready := waiting.poll(2000):
        for number, _ in ready:
            try:
                with suppress(BlockingIOError):
                    by_number[number].send(block)
            except ConnectionError:
                waiting.unregister(number)
    is_served()
    return clients


def stalled_tunnels(count):
    return stall(count, 81, b"x")


def stalled_uploads(count):
    return stall(count, 82, b"PUT / HTTP/1.1\r\nHost: a.test:82\r\nContent-Length: 9999999999\r\n\r\n")


def hook_calls(count):
    for n in range(count):
        assert b'"deny"' in call_hook(ask(shell(f"sudo {n} {'x' * 4000}")))


def large_hook_calls(count):
    tool = ask({"tool": {"server": "s", "tool": "t", "arguments": "@"}})
    lines = [
        tool.replace(b'"@"', b"[" + b"0," * (7 * MIB) + b"0]"),
        tool.replace(b'"@"', b"[" + b'{"":0},' * 120_000 + b"0]"),
        ask(shell("a;" * 169_000)),
        ask(shell("a=xxxxxxxx;" + "a=$a$a;" * 40 + "echo $a")),
        b"x" * (17 * MIB),
    ]
    with ThreadPoolExecutor(count) as pool:
        for line in lines:
            list(pool.map(call_hook, [line] * count))


def large_mcp_calls(count):
    """The server reads nothing, so every call waits."""
    call = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"t","arguments":{"a":%s}}}\n'

    def session(_):
        with connect(MCP) as client:
            client.sendall(b"deaf\n")
            answers = client.makefile("rb")
            assert answers.readline() == b"\n"
            client.sendall(call % (0, b"[" + b"0," * (4 * MIB) + b"0]"))
            for n in range(1, 21):
                client.sendall(call % (n, b'"' + b"x" * (8 * MIB) + b'"'))
            client.sendall(b"[]\n")
            # The refusal of that line is the one answer without an id.
            while b'"id"' in (answer := answers.readline()):
                pass
            assert b"blindado" in answer

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(session, range(count)))


def drip(openings):
    """Sends a byte a second on each connection, until the supervisor has closed them all."""
    dripping = []
    for address, opening in openings:
        dripping.append(connect(address))
        dripping[-1].sendall(opening)
    is_served()
    for _ in range(300):
        for client in list(dripping):
            try:
                client.send(b"x")
            except ConnectionError:
                dripping.remove(client)
        if not dripping:
            return
        time.sleep(1)
    sys.exit(f"{len(dripping)} slow connections are still open")


def slow_hook_calls(count):
    drip([(HOOK, b"")] * count)


def slow_connections(count):
    openings = [
        (PROXY, b"GET /"),
        (("a.test", 80), b"GET /"),
        (("a.test", 443), b"\x16\x03\x01\x30\x00"),
        (DNS, b"\x04\x00"),
    ]
    drip(openings * count)


def all_at_once(_):
    """The three floods of connections share the proxy's limit, and keep theirs open until all others are over."""
    floods = [
        (unfinished_heads, 600), (stalled_tunnels, 600), (stalled_uploads, 600), (slow_connections, 25),
        (denied_names, 100_000), (allowed_names, 60_000), (denied_requests, 10_000), (short_connections, 20_000),
        (hook_calls, 3000), (large_hook_calls, 16), (slow_hook_calls, 8), (large_mcp_calls, 4),
    ]
    with ThreadPoolExecutor(len(floods)) as pool:
        for running in [pool.submit(flood, count) for flood, count in floods]:
            running.result()


def pause():
    is_served()
    print(flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    pause()
    globals()[sys.argv[1]](int(sys.argv[2]))
    pause()
