"""The servers of the network tests, for a new network namespace. Their files go where they start.

80, 8080   HTTP
443, 8443  HTTPS, for *.example.com
9443       the same, but certified by no authority
2525       speaks first, and then repeats a line
3128       a proxy that is itself every server
7000       answers with a digest once the client has finished

All are at 127.0.0.1. The first is at 192.0.2.1 too, which the namespace's loopback also has.
"""

import base64
import fcntl
import hashlib
import http.client
import socket
import ssl
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer

LOG = open("log", "ab", buffering=0)  # noqa: SIM115 (open as long as the server runs)
RELEASES = threading.Semaphore(0)
http.client._MAXHEADERS = 2000


def log(*words):
    LOG.write(" ".join(map(str, words)).encode() + b"\n")


def certify(name, subject, *options):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    command = f"openssl req -x509 {key} -keyout {name}.key -out {name}.pem -subj".split()
    subprocess.run([*command, f"/CN={subject}", *options], check=True)


def identity(name, *options):
    names = "-addext subjectAltName=DNS:*.example.com -addext basicConstraints=CA:FALSE"
    certify(name, f"the {name} server", *names.split(), *options)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{name}.pem", f"{name}.key")
    return context


certify("ca", "the tests' authority", "-addext", "keyUsage=keyCertSign")
REAL = identity("real", "-CA", "ca.pem", "-CAkey", "ca.key")
UNTRUSTED = identity("untrusted")


class Site(BaseHTTPRequestHandler):
    """A path `/NAME` is served by `page_NAME`, and any other says hello."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    stored = b""

    def serve(self):
        headers = (f"[{name.lower()}: {value}]" for name, value in self.headers.items())
        log(self.server.server_address[1], self.command, self.path, *headers)
        if self.path.startswith("/early?"):
            return self.turn_down(*self.path.partition("?")[2].split(","))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.login = self.headers.get("Authorization", "").encode()
        path, _, self.query = self.path.partition("?")
        if self.command == "CONNECT":
            self.head(200)
            secure(REAL)(self.request, self.client_address, self.server)
            self.close_connection = True
        else:
            getattr(self, f"page_{path[1:]}", lambda: self.answer(b"hello\n"))()

    do_GET = do_POST = do_PUT = do_DELETE = do_TRACE = do_CONNECT = serve

    def log_message(self, *_):
        pass

    def head(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def answer(self, body, status=200, **headers):
        self.head(status, Content_Length=len(body), **headers)
        self.wfile.write(body)

    def turn_down(self, seconds, connection):
        """Answers after `seconds`, never reads the body, and leaves the connection open."""
        threading.Event().wait(float(seconds))
        self.answer(b"too large\n", 413, Connection=connection)
        threading.Event().wait()

    def page_moved(self):
        self.answer(b"", 302, Location=self.query)

    def page_echo(self):
        self.answer(b"body: %s\n" % self.login, Echo=self.login.decode())

    def page_store(self):
        Site.stored = self.body
        self.answer(b"")

    def page_stored(self):
        self.answer(Site.stored)

    def page_stream(self):
        """Sends a line and half of the login, and the rest only after a request for /release."""
        half = len(self.login) // 2
        chunk = lambda data: self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.head(200, Transfer_Encoding="chunked")
        chunk(b"first\n" + self.login[:half])
        RELEASES.acquire()
        chunk(self.login[half:] + b"last\n")
        chunk(b"")

    def page_wordy(self):
        """The query is a number of further headers, and the length of each."""
        count, length = map(int, self.query.split(","))
        self.answer(b"hello\n", **{f"X_{number}": "x" * length for number in range(count)})

    def page_never(self):
        threading.Event().wait()

    def end(self, way):
        """Ends the connection with a reset, in order, or in order but without TLS's close_notify."""
        self.close_connection = True
        if way == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif way == "orderly" and isinstance(self.request, ssl.SSLSocket):
            self.request.unwrap()
        socket.socket(fileno=self.request.detach()).close()

    def page_unmeasured(self):
        """Only the connection's end, of which the query names the way, ends the body."""
        self.head(200)
        self.wfile.write(b"part\n")
        self.end(self.query)

    def page_measured(self):
        self.answer(b"part\n")
        self.end(self.query)

    def page_upgraded(self):
        self.head(101, Connection="Upgrade", Upgrade="websocket")
        self.wfile.write(b"\x81\x05part\n")
        self.end(self.query)

    def page_release(self):
        RELEASES.release()
        self.answer(b"")

    def page_socket(self):
        """Answers one short WebSocket message with its text and the login."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.head(101, Connection="Upgrade", Upgrade="websocket", Sec_WebSocket_Accept=accept)
        _, length, *mask = self.rfile.read(6)
        text = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length & 127)))
        text += b" " + self.login
        self.wfile.write(bytes([0x81, len(text)]) + text)
        self.close_connection = True


def secure(context):
    def serve(client, *rest):
        with context.wrap_socket(client, server_side=True) as wrapped:
            Site(wrapped, *rest)

    return serve


class Greeter(StreamRequestHandler):
    def handle(self):
        log("2525 greets")
        self.wfile.write(b"welcome\n")
        self.wfile.write(b"you said " + self.rfile.readline())


class Digester(StreamRequestHandler):
    def handle(self):
        digest = hashlib.sha256(self.rfile.read()).hexdigest()
        log("7000 got", digest)
        self.wfile.write(digest.encode())


class Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64


SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
SIOCSIFADDR, SECOND = 0x8916, "192.0.2.1"
alias = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(SECOND))
fcntl.ioctl(socket.socket(), SIOCSIFADDR, alias)
threading.Thread(target=Server((SECOND, 80), Site).serve_forever, daemon=True).start()
for handler, ports in [
    (Site, [80, 8080, 3128]),
    (secure(REAL), [443, 8443]),
    (secure(UNTRUSTED), [9443]),
    (Greeter, [2525]),
    (Digester, [7000]),
]:
    for port in ports:
        server = Server(("127.0.0.1", port), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
