"""Serves a directory on ports 80 and 443, and plays a user's own proxy on 3128 and a name server on 53.

Whatever arrives is written to the file `log` beside that directory.
"""

import functools
import http.server
import socket
import ssl
import sys
import threading
from pathlib import Path

TOP = Path(sys.argv[1])


def log(line: str) -> None:
    with (TOP / "log").open("a") as file:
        file.write(line + "\n")


class Site(http.server.SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        log(f"{self.connection.getsockname()[0]} {self.headers['Host']} {self.command} {self.path}")


class Proxy(http.server.BaseHTTPRequestHandler):
    """Takes every name for the public address."""

    def log_message(self, format: str, *args: object) -> None:
        log(f"proxy {self.headers['Proxy-Authorization']} {self.command} {self.path}")

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"from the proxy\n")

    def do_CONNECT(self) -> None:
        def pass_on(source: socket.socket, sink: socket.socket) -> None:
            while chunk := source.recv(65536):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

        server = socket.create_connection((sys.argv[2], int(self.path.rsplit(":", 1)[1])))
        self.send_response(200)
        self.end_headers()
        threading.Thread(target=pass_on, args=(self.connection, server)).start()
        pass_on(server, self.connection)


def main() -> None:
    # Each server would look its own name up.
    socket.getfqdn = lambda name="": name
    site = functools.partial(Site, directory=str(TOP / "www"))
    plain, secure = (http.server.ThreadingHTTPServer(("", port), site) for port in (80, 443))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(TOP / "site.pem", TOP / "site.key")
    secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    names = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    names.bind(("", 53))
    for server in (plain, secure, http.server.ThreadingHTTPServer(("", 3128), Proxy)):
        threading.Thread(target=server.serve_forever).start()
    print("ready", flush=True)
    while True:
        query, sender = names.recvfrom(512)
        log(f"udp {query!r}")
        # There is no such name.
        names.sendto(query[:2] + b"\x81\x83" + query[4:], sender)


main()
