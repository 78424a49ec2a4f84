"""Misuses the launch's own proxy, and then keeps its connections open."""

import os
import resource
import signal
import socket

most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
PROXY = ("127.0.0.1", int(os.environ["HTTP_PROXY"].rsplit(":", 1)[1]))

for number in range(1500):
    with socket.create_connection(PROXY) as client:
        client.sendall(f"CONNECT host{number}.test:443 HTTP/1.1\r\n\r\n".encode())
        assert b" 403 " in client.recv(1000)

try:
    with socket.create_connection(PROXY) as client:
        client.sendall(b"GET http://listed.test/ HTTP/1.1\r\nEndless: " + b"x" * (200 << 20))
    raise SystemExit("the header was taken")
except ConnectionError:
    pass

stalled = [socket.create_connection(PROXY) for _ in range(900)]
for client in stalled:
    client.sendall(b"GET http://listed.test/ HTTP/1.1\r\nHalf: " + b"x" * 30000)
print("flooded", flush=True)
signal.pause()
