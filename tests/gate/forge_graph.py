"""Edits the commit-graph file so that it gives a commit another parent: forge_graph.py CHILD PARENT"""

import os
import struct
import sys
from pathlib import Path

path = Path(".git/objects/info/commit-graph")
graph = bytearray(path.read_bytes())
chunks = dict(struct.unpack_from(">4sQ", graph, 8 + 12 * n) for n in range(graph[6]))
ids, data = chunks[b"OIDL"], chunks[b"CDAT"]
child, parent = ((graph.index(bytes.fromhex(name), ids) - ids) // 20 for name in sys.argv[1:])
struct.pack_into(">I", graph, data + 36 * child + 20, parent)
os.remove(path)
path.write_bytes(graph)
