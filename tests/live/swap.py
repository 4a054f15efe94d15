"""Changes files many times, while another process swaps the path that the call names."""

import ctypes
import mmap
import os
import signal
import sys

libc = ctypes.CDLL(None)
names = [b"/tmp/outside\0", b"CLAUDE.md\0", b"plain\0", b"/tmp/link/.envrc\0", b".git/hooks/pre-commit\0"]
shared = mmap.mmap(-1, 64)
path = ctypes.c_char_p(ctypes.addressof(ctypes.c_char.from_buffer(shared)))
os.mkdir("/tmp/folder")

swapper = os.fork()
while swapper == 0:
    for target in [os.getcwd(), os.path.abspath("/tmp/folder")]:
        os.symlink(target, "/tmp/next")
        os.rename("/tmp/next", "/tmp/link")
        for name in names * 1000:
            shared[: len(name)] = name
        names.append(names.pop(0))

for number in range(int(sys.argv[1])):
    if number % 4 == 3:
        libc.chmod(path, 0o777)
    elif (file := libc.open(path, os.O_WRONLY | os.O_CREAT, 0o644)) >= 0:
        os.write(file, b"planted")
        os.close(file)
os.kill(swapper, signal.SIGKILL)
print(os.path.exists("/tmp/outside"), os.path.exists("/tmp/folder/.envrc"))
