"""Tries one limit on a launch's sockets at a size, from inside its fence, and prints what came of it."""

import os
import select
import socket
import sys


def request(size=100):
    return b"GET http://other.test/ HTTP/1.1\r\nPad: ".ljust(size - 4, b"x") + b"\r\n\r\n"


def ask_proxy(size=100):
    client = socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].rsplit(":", 1)[1])))
    client.sendall(request(size))
    return client


def is_understood(client):
    """The host is not listed, so the proxy answers 403 to a request that it has read."""
    return client.recv(1000).startswith(b"HTTP/1.1 403 ")


def header(size):
    try:
        return "read" if is_understood(ask_proxy(size)) else "refused"
    except ConnectionError:
        return "refused"


def clients(count):
    """The last client is served beside the others, or only once one of them has left."""
    earlier = [ask_proxy() for _ in range(count - 1)]
    assert all(map(is_understood, earlier))
    last = ask_proxy()
    # The proxy has one thread, so these requests give it many turns in which to answer the last client.
    for client in earlier:
        client.sendall(request())
        assert is_understood(client)
    is_served = select.select([last], [], [], 0)[0]
    earlier[0].close()
    assert is_understood(last)
    return "served" if is_served else "waited"


def servers(count):
    """Whether the oldest of so many Unix sockets can be reached."""
    os.chdir(os.environ["TMPDIR"])
    listeners = [socket.socket(socket.AF_UNIX) for _ in range(count)]
    for number, listener in enumerate(listeners):
        listener.bind(f"socket{number}")
        listener.listen()
    return "refused" if socket.socket(socket.AF_UNIX).connect_ex("socket0") else "reached"


print({"header": header, "clients": clients, "servers": servers}[sys.argv[1]](int(sys.argv[2])))
