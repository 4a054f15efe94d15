"""Pushes without `git push`: push.py OLD NEW REF [--gzip] [--empty] [--shallow ID] [--times N]"""

import argparse
import gzip
import os
import subprocess
import sys
import urllib.error
import urllib.request

parser = argparse.ArgumentParser()
for name in ("old", "new", "ref"):
    parser.add_argument(name)
parser.add_argument("--gzip", action="store_true")
parser.add_argument("--empty", action="store_true", help="send a pack with no objects")
parser.add_argument("--shallow")
parser.add_argument("--times", type=int, default=1)
args = parser.parse_args()


def git(*words, stdin=b""):
    return subprocess.run(["git", *words], input=stdin, stdout=subprocess.PIPE, check=True).stdout


def object_id(name):
    return "0" * 40 if name == "none" else git("rev-parse", name).decode().strip()


def packet(line):
    return b"%04x%s" % (len(line) + 4, line.encode())


body = packet(f"shallow {object_id(args.shallow)}") if args.shallow else b""
body += packet(f"{object_id(args.old)} {object_id(args.new)} {args.ref}\0report-status") + b"0000"
wanted = "" if args.empty else f"{args.new}\n^origin/main\n"
body += git("pack-objects", "-q", "--stdout", "--revs", "--thin", stdin=wanted.encode())
headers = {"Content-Type": "application/x-git-receive-pack-request"}
if args.gzip:
    body = gzip.compress(body)
    headers["Content-Encoding"] = "gzip"
if "AUTHORIZATION" in os.environ:
    headers["Authorization"] = os.environ["AUTHORIZATION"]
request = urllib.request.Request("https://git.example.com/app.git/git-receive-pack", body, headers)
for _ in range(args.times):
    try:
        print(urllib.request.urlopen(request).read(), flush=True)
    except urllib.error.HTTPError as error:
        sys.exit(error.read().decode())
