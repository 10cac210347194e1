"""Sends one WebSocket message to api.example.com on the given port, and prints the answer."""

import os
import socket
import ssl
import sys

HOST, PORT = "api.example.com", int(sys.argv[1])
link = socket.create_connection((HOST, PORT))
if PORT != 80:
    link = ssl.create_default_context().wrap_socket(link, server_hostname=HOST)
head = f"""GET /socket HTTP/1.1
Host: {HOST}
Authorization: {os.environ.get("TOKEN", "nobody")}
Connection: Upgrade
Upgrade: websocket
Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==
Sec-WebSocket-Version: 13

"""
link.sendall(head.replace("\n", "\r\n").encode())
answer = link.makefile("rb")
status = answer.readline().split()[1].decode()
if status != "101":
    sys.exit(f"refused with {status}")
headers = b"".join(iter(answer.readline, b"\r\n"))
assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in headers, headers
link.sendall(b"\x81\x84\0\0\0\0ping")
print(answer.read(answer.read(2)[1]).decode())
