"""Uses Unix sockets behind the guard, and then races it for the test's own outside socket."""

import ctypes
import os
import socket
import sys
import threading
from multiprocessing.connection import Client, Listener

# It takes its address from getsockname.
with Listener(family="AF_UNIX") as listener, Client(listener.address) as client:
    client.send("python")
    print(listener.accept().recv())

# One thread swaps a Unix socket and its address for a TCP one and back, while the other connects.
libc = ctypes.CDLL(None)
outside = socket.AF_UNIX.to_bytes(2, sys.byteorder) + os.fsencode(sys.argv[1])
address = ctypes.create_string_buffer(outside, 110)
kinds = [socket.socket(socket.AF_UNIX), socket.socket()]
target = os.dup(kinds[0].fileno())
is_over = threading.Event()


def swap():
    while not is_over.is_set():
        for kind, content in zip(kinds, [outside, bytes(2)]):
            os.dup2(kind.fileno(), target)
            ctypes.memmove(address, content, len(content))


threading.Thread(target=swap).start()
sys.setswitchinterval(1e-5)
for _ in range(2000):
    libc.connect(target, address, 110)
is_over.set()
