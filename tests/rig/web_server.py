"""A web server for tests, on the host or in a guest. It prints its port.

usage: web_server.py PORT [ADDRESS]

  /head         answers with the request's head
  /hash         answers with the SHA-256 of the request's body
  /sink         takes a body of a known length, and answers with that
  /zeros/N      N zero bytes
  /events       one event, and a second once /release has been asked for
  /keyed/PATH   PATH, for the bearer of "the-models-key"
  /socket       a WebSocket that says its Host, and then echoes one message
  /refuse       answers 413 at once
  /cut          half of the body that it promises
  /chunks       two chunks, with an extension and a trailer; /chunks/plain has neither; /cut after those lacks the end
  /garbage      no HTTP at all
  /git/PATH     git's smart HTTP for git/PATH, with the password "secret" if PATH has "private" in it
  /moved/URL    redirects to http://URL
  /loop         redirects to itself
  anything else a file from the working directory

It imports little, since that takes seconds in an emulated guest.
"""

import binascii
import hashlib
import socketserver
import sys
import threading

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
PIECE = 1 << 20

released = threading.Semaphore(0)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def handle_error(self, request, client_address):
        pass  # Tests hang up on purpose.


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        lines = list(iter(lambda: self.rfile.readline().decode().rstrip(), ""))
        self.head = "\n".join(lines) + "\n"
        self.method, target, _ = lines[0].split()
        self.fields = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines[1:])}
        path, _, self.query = target.partition("?")
        if self.fields.get("expect") == "100-continue" and path != "/refuse":
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        getattr(self, "serve_" + path.split("/")[1], self.send_file)(path)

    def send_head(self, status, *fields):
        self.wfile.write("\r\n".join([f"HTTP/1.1 {status}", *fields, "", ""]).encode())

    def send(self, body, status="200 OK", *fields):
        self.send_head(status, f"Content-Length: {len(body)}", "Connection: close", *fields)
        self.wfile.write(b"" if self.method == "HEAD" else body)

    def body(self):
        if "transfer-encoding" in self.fields:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.fields.get("content-length", 0))
        while left and (piece := self.rfile.read(min(left, PIECE))):
            left -= len(piece)
            yield piece

    def send_file(self, path):
        try:
            with open("." + path, "rb") as file:
                self.send(file.read())
        except OSError:
            self.send(b"", "404 Not Found")

    def serve_(self, path):
        self.send(b"index\n")

    def serve_git(self, path):
        import subprocess

        credentials = binascii.a2b_base64(self.fields.get("authorization", "")[len("Basic ") :])
        if "private" in path and not credentials.endswith(b":secret"):
            return self.send(b"", "401 Unauthorized")
        variables = {
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROJECT_ROOT": ".",
            "GIT_PROTOCOL": self.fields.get("git-protocol", ""),
            "CONTENT_TYPE": self.fields.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.fields.get("content-encoding", ""),
            "PATH_INFO": path,
            "QUERY_STRING": self.query,
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.method,
        }
        answer = subprocess.check_output(["git", "http-backend"], input=b"".join(self.body()), env=variables)
        head, _, body = answer.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        kind = fields.get("Content-Type", "text/plain")
        self.send(body, fields.get("Status", "200 OK"), f"Content-Type: {kind}")

    def serve_moved(self, path):
        self.send(b"", "301 Moved Permanently", f"Location: http://{path[len('/moved/') :]}?{self.query}")

    def serve_loop(self, path):
        self.send(b"", "302 Found", f"Location: {path}?{self.query}")

    def serve_head(self, path):
        self.send(self.head.encode())

    def serve_hash(self, path):
        digest = hashlib.sha256()
        for piece in self.body():
            digest.update(piece)
        self.send(digest.hexdigest().encode())

    def serve_sink(self, path):
        self.send(str(sum(map(len, self.body()))).encode())

    def serve_zeros(self, path):
        size = int(path.split("/")[2])
        self.send_head("200 OK", f"Content-Length: {size}", "Connection: close")
        for offset in range(0, size, PIECE):
            self.wfile.write(bytes(min(PIECE, size - offset)))

    def serve_events(self, path):
        self.send_head("200 OK", "Content-Type: text/event-stream")
        self.wfile.write(b"data: first\n\n")
        released.acquire()
        self.wfile.write(b"data: second\n\n")

    def serve_keyed(self, path):
        if self.fields.get("authorization") != "Bearer the-models-key":
            return self.send(b"no key", "401 Unauthorized")
        rest = path.removeprefix("/keyed")
        getattr(self, "serve_" + rest.split("/")[1])(rest)

    def serve_release(self, path):
        released.release()
        self.send(b"")

    def serve_socket(self, path):
        proof = hashlib.sha1((self.fields["sec-websocket-key"] + WEBSOCKET_GUID).encode()).digest()
        accept = "Sec-WebSocket-Accept: " + binascii.b2a_base64(proof, newline=False).decode()
        self.send_head("101 Switching Protocols", "Upgrade: websocket", "Connection: Upgrade", accept)
        self.send_message(self.fields["host"].encode())
        if "x-only-greet" not in self.fields:
            size = self.rfile.read(2)[1] & 0x7F
            mask = self.rfile.read(4)
            self.send_message(bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(size))))

    def send_message(self, text):
        self.wfile.write(bytes([0x81, len(text)]) + text)

    def serve_refuse(self, path):
        self.send(b"too large", "413 Content Too Large")
        for _ in self.body():
            pass

    def serve_silence(self, path):
        print("silent", flush=True)
        released.acquire()

    def serve_cut(self, path):
        self.send_head("200 OK", "Content-Length: 8")
        self.wfile.write(b"half")

    def serve_chunks(self, path):
        self.send_head("200 OK", "Transfer-Encoding: chunked")
        extension, trailer = (b"", b"") if "/plain" in path else (b";name=value", b"X-Sum: 1\r\n")
        self.wfile.write(b"4%s\r\none \r\n3\r\ntwo\r\n" % extension)
        self.wfile.write(b"" if path.endswith("/cut") else b"0\r\n%s\r\n" % trailer)

    def serve_garbage(self, path):
        self.wfile.write(b"\x00\x01 no HTTP\r\n\r\n")


if __name__ == "__main__":
    address = sys.argv[2] if len(sys.argv) > 2 else "127.0.0.1"
    if ":" in address:
        Server.address_family = socketserver.socket.AF_INET6
    server = Server((address, int(sys.argv[1])), Handler)
    print(server.server_address[1], flush=True)
    server.serve_forever()
