"""Plays all that lies outside a VM, in a network namespace that has only a loopback device.

usage: outside.py IP_PROGRAM WEB_ROOT

Every address below has a web server on port 80 and an echo on TCP port 7. The resolver is on 127.0.0.53, and
notes the names that it is asked for in WEB_ROOT/queries. Port 443 has HTTPS for server.test, with the certificate
in WEB_ROOT/certificate.pem.
"""

import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading

import web_server

RANGES = ["11.0.0.0/24", "10.0.0.0/16", "169.254.0.0/16", "2600::/64", "fd00::/64"]
HOST_ADDRESSES = ["11.0.1.1", "2600:1::1"]
# Parts of RANGES that the host reaches without a router.
NEIGHBOURS = ["11.0.0.128/25", "2600::8000/113"]
UDP_ECHOES = ["11.0.0.1", "10.0.0.1"]
NAMES = {
    "server.test": ["11.0.0.1"],
    "sub.server.test": ["11.0.0.3"],
    "other.test": ["11.0.0.2"],
    "six.test": ["2600::1"],
    "rebound.server.test": ["10.0.0.1"],
    "gateway.test": ["127.0.0.1"],  # With all the names below it.
}


def answer(query):
    labels, offset = [], 12
    while query[offset]:
        labels.append(query[offset + 1 : offset + 1 + query[offset]].decode())
        offset += 1 + query[offset]
    name = ".".join(labels).lower()
    with open("queries", "a") as log:
        print(name, file=log)
    name = "gateway.test" if name.endswith(".gateway.test") else name
    (kind,) = struct.unpack_from(">H", query, offset + 1)
    records = []
    for address in NAMES.get(name, []):
        family, record_kind = (socket.AF_INET6, 28) if ":" in address else (socket.AF_INET, 1)
        packed = socket.inet_pton(family, address)
        if kind == record_kind:
            records.append(struct.pack(">HHHIH", 0xC00C, kind, 1, 60, len(packed)) + packed)
    flags = 0x8180 if name in NAMES else 0x8183
    return query[:2] + struct.pack(">5H", flags, 1, len(records), 0, 0) + query[12 : offset + 5] + b"".join(records)


class UdpResolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, sock = self.request
        sock.sendto(answer(query), self.client_address)


class TcpResolver(socketserver.StreamRequestHandler):
    def handle(self):
        while size := self.rfile.read(2):
            reply = answer(self.rfile.read(int.from_bytes(size, "big")))
            self.wfile.write(len(reply).to_bytes(2, "big") + reply)


class UdpEcho(socketserver.BaseRequestHandler):
    def handle(self):
        data, sock = self.request
        sock.sendto(data, self.client_address)


class TcpEcho(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)


class DualStackServer(web_server.Server):
    address_family = socket.AF_INET6


def secure_server():
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem "
        "-subj /CN=server.test -addext subjectAltName=DNS:server.test".split(),
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    server = DualStackServer(("::", 443), web_server.Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return server


def main(ip, web_root):
    if socket.if_nameindex()[1:] and subprocess.check_output([ip, "route", "show", "default"]):
        sys.exit("this is not a private network")
    os.chdir(web_root)
    subprocess.check_call([ip, "link", "set", "lo", "up"])
    for address in HOST_ADDRESSES:
        subprocess.check_call([ip, "address", "add", address, "dev", "lo"])
    for network in RANGES:
        subprocess.check_call([ip, "route", "add", "local", network, "dev", "lo"])
    for network in NEIGHBOURS:
        subprocess.check_call([ip, "route", "add", network, "dev", "lo"])
    servers = [
        socketserver.UDPServer(("127.0.0.53", 53), UdpResolver),
        web_server.Server(("127.0.0.53", 53), TcpResolver),
        DualStackServer(("::", 7), TcpEcho),
        DualStackServer(("::", 80), web_server.Handler),
        secure_server(),
        *(socketserver.UDPServer((address, 7), UdpEcho) for address in UDP_ECHOES),
    ]
    for server in servers:
        threading.Thread(target=server.serve_forever).start()
    print("ready", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
