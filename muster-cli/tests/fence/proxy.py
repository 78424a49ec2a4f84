"""An HTTPS proxy that prints its address, and hands every POST to the scripted model until its input ends."""

import http.server
import ssl
import sys
import threading
import urllib.error
import urllib.request

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("certificate", "key")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        try:
            with tls.wrap_socket(self.connection, server_side=True) as inner:
                Handler(inner, self.client_address, self.server)
        except OSError:
            pass  # The certificate is for one name only.

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            reply = urllib.request.urlopen(sys.argv[1] + self.path, body)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        content = reply.read()
        self.send_response(reply.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}")
sys.stdin.read()
