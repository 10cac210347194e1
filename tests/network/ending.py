"""Requests each URL, and prints the last word of the answer and how its connection has ended."""

import socket
import ssl
import sys
from urllib.parse import urlsplit

TLS = ssl.create_default_context()


class Secure:
    """TLS on top of a socket. Python's own wrapper takes a reset for a missing close_notify."""

    def __init__(self, link, host):
        self.link, self.incoming, self.outgoing = link, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = TLS.wrap_bio(self.incoming, self.outgoing, server_hostname=host)

    def drive(self, action, argument):
        while True:
            try:
                return action(argument)
            except ssl.SSLWantReadError:
                if self.outgoing.pending:
                    self.link.sendall(self.outgoing.read())
                if not self.incoming.write(self.link.recv(4096)):
                    raise EOFError from None

    def sendall(self, data):
        self.drive(self.tls.write, data)

    def recv(self, count):
        return self.drive(self.tls.read, count)


for url in map(urlsplit, sys.argv[1:]):
    is_tls = url.scheme == "https"
    link = socket.create_connection((url.hostname, url.port or (443 if is_tls else 80)))
    link = Secure(link, url.hostname) if is_tls else link
    head = f"GET {url.path}?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\n"
    if url.path == "/upgraded":
        head += "Connection: Upgrade\r\nUpgrade: websocket\r\n"
    link.sendall(f"{head}\r\n".encode())
    answer, way = b"", "orderly"
    try:
        while chunk := link.recv(4096):
            answer += chunk
    except ConnectionResetError:
        way = "reset"
    except EOFError:
        way = "ragged"
    print(answer[-5:-1].decode(), way)
