"""Makes each kind of change, right and wrong, and prints what comes of it."""

import ctypes
import errno
import mmap
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, NOREPLACE, EXCHANGE = -100, 1, 2


def renameat2(old, new, flags):
    if libc.renameat2(AT_FDCWD, old.encode(), AT_FDCWD, new.encode(), flags):
        raise OSError(ctypes.get_errno(), "")


def unnamed():
    file = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o640)
    os.write(file, b"unnamed")
    os.link(f"/proc/self/fd/{file}", "named", src_dir_fd=file, follow_symlinks=True)
    os.close(file)


def mapped():
    with open("mapped", "w+b") as file:
        file.truncate(4096)
        view = mmap.mmap(file.fileno(), 0)
    view[:5] = b"later"
    view.close()


def pipe():
    os.mkfifo("pipe")
    reader = threading.Timer(0.05, lambda: print(Path("pipe").read_text()))
    reader.start()
    Path("pipe").write_text("through the pipe")
    reader.join()


def interrupted_pipe():
    signal.signal(signal.SIGALRM, lambda *_: os.rmdir("absent"))
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        os.open("pipe", os.O_WRONLY)
    finally:
        os.unlink("pipe")


def bound(name):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(name)
        server.listen()
        client.connect(name)
        os.unlink(name)
        return server.getsockname() == name


def by_descriptor():
    folder = os.open("d", os.O_RDONLY)
    file = os.open("inner", os.O_CREAT | os.O_WRONLY, 0o600, dir_fd=folder)
    os.fchmod(file, 0o640)
    os.utime(file, ns=(1, 2))
    os.rename("inner", "renamed", src_dir_fd=folder, dst_dir_fd=folder)
    return os.fstat(file).st_mtime_ns, os.get_inheritable(file), os.get_blocking(file)


def with_umask():
    old = os.umask(0o077)
    os.mkdir("private")
    Path("private/file").touch()
    os.umask(old)


def shell(line):
    return subprocess.run(line, shell=True, capture_output=True, text=True, check=False).stdout


STEPS = """
os.mkdir("d"); os.mkdir("d"); os.mkdir("absent/d"); os.mkdir("e/"); os.mkdir("d/."); os.mkdir("")
Path("f").write_text("f"); open("f", "x"); open("f/", "w"); open("f/g", "w"); open("d", "w"); open("absent", "r+")
open("x" * 300, "w"); Path("é\\n x").write_text("odd"); Path("d/../up").write_text("up"); open("absent/../up", "w")
os.symlink("f", "l"); os.symlink("f", "l"); Path("l").write_text("through"); os.open("l", os.O_WRONLY | os.O_NOFOLLOW)
os.symlink("made", "dangling"); open("dangling", "x"); Path("dangling").write_text("made")
os.symlink("loop", "loop"); open("loop", "w"); os.symlink("d", "to-d"); Path("to-d/in").write_text("in")
os.link("f", "hard"); os.link("f", "hard"); os.link("d", "no"); os.link("absent", "no"); Path("hard").write_text("both")
os.unlink("d"); os.rmdir("f"); os.rmdir("d"); os.unlink("absent"); os.unlink("f/"); os.rmdir("e/."); os.rmdir("to-d")
os.rename("f", "d"); os.rename("d", "f"); os.rename("d", "d/x"); os.rename("e", "d"); os.rename("absent", "x")
renameat2("up", "f", NOREPLACE); renameat2("up", "e", EXCHANGE); os.rename("up", "moved"); os.rename("f", "hard")
os.chmod("f", 0o444); os.access("f", os.W_OK); open("f", "w"); os.chmod("l", 0o644); os.access("f", os.W_OK)
os.chmod("moved", 0o500); open("moved/x", "w"); os.access("moved", os.W_OK); os.chmod("moved", 0o755)
os.truncate("f", 2); os.truncate("d", 0); os.chown("f", -1, os.getgid()); os.chown("f", 0, 0)
os.utime("l", (5, 6), follow_symlinks=False); os.lstat("l").st_mtime; os.utime("f", (7, 8)); os.stat("f").st_mtime
os.setxattr("f", "user.a", b"1"); os.getxattr("f", "user.a"); os.removexattr("f", "user.a"); os.removexattr("f", "user.a")
os.setxattr("f", "trusted.a", b"1"); os.mknod("device", 0o20000, os.makedev(1, 3)); os.mknod("plain")
unnamed(); mapped(); pipe(); interrupted_pipe(); by_descriptor(); with_umask()
bound("d/socket"); bound(os.path.abspath("socket")); bound("f")
shell("(echo out > /dev/stdout) > out && cp /bin/echo run && ./run ran")
shell("exec 3> three && echo again >> /dev/fd/3 && echo here > /proc/self/cwd/here")
"""

for step in STEPS.strip().replace("\n", "; ").split("; "):
    try:
        print(step, "gives", eval(step))
    except OSError as error:
        print(step, "fails with", errno.errorcode[error.errno])
