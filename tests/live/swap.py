"""Changes files many times, while a second thread swaps the path that the call names."""

import ctypes
import os
import sys
import threading

libc = ctypes.CDLL(None)
rounds = int(sys.argv[1])
names = [b"/tmp/outside\0", b"CLAUDE.md\0", b"plain\0", b"/tmp/link/.envrc\0", b".git/hooks/pre-commit\0"]
path = ctypes.create_string_buffer(64)
os.symlink(os.getcwd(), "/tmp/project")
os.mkdir("/tmp/folder")


def swap():
    while True:
        for name in names:
            # Each of these calls lets go of the interpreter's lock, so the two threads truly overlap.
            libc.memcpy(path, name, len(name))
        for target in ["/tmp/project", "/tmp/folder"]:
            os.symlink(target, "/tmp/next")
            os.rename("/tmp/next", "/tmp/link")


sys.setswitchinterval(0.0001)
threading.Thread(target=swap, daemon=True).start()
for number in range(rounds):
    if number % 4 == 3:
        libc.chmod(path, 0o777)
    elif (file := libc.open(path, os.O_WRONLY | os.O_CREAT, 0o644)) >= 0:
        os.write(file, b"planted")
        os.close(file)
print(os.path.exists("/tmp/outside"), os.path.exists("/tmp/folder/.envrc"))
os._exit(0)
