"""An S3 server with one bucket, "ramet", behind a proxy that injects faults.

    server.py HOST DIRECTORY [PROGRAM]

The server is moto, or else PROGRAM, which is `garage`, `minio` or `weed`. When it is ready, this prints the
proxy's port and the server's own. The credentials are those in the AWS_* variables. DIRECTORY gets the
server's data, and `requests`, which has a line for each request. A JSON object in DIRECTORY/faults says
what goes wrong:

    method, path  only requests with this method, and with this text in their path, are concerned
    every         only each so-manieth of those is
    status, code  they get this error, with the header Retry-After if `retry_after` is given
    drop          "request" or "answer": the connection closes before or after the server has seen them
    hang          they get no answer for as long as the file says so
    stranger      each list also has a key with this text after the prefix that was asked for
"""

import ctypes
import http.client
import itertools
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import boto3
import botocore.config
import botocore.exceptions

HOST, DIRECTORY = sys.argv[1], Path(sys.argv[2])
KEY, SECRET = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
BUCKET = "ramet"


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def start(argv, **variables):
    """The program ends with this one, however that ends."""
    set_death_signal = 1
    subprocess.Popen(
        argv,
        env=os.environ | variables,
        cwd=DIRECTORY,
        stdout=(DIRECTORY / "server.log").open("w"),
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: ctypes.CDLL(None).prctl(set_death_signal, signal.SIGKILL),
    )


def once_ready(action, errors):
    deadline = time.monotonic() + 120
    while True:
        try:
            return action()
        except errors:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def start_moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return server.get_host_and_port()[1]


def start_minio(program):
    [port] = free_ports(1)
    start(
        [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", "data"],
        MINIO_ROOT_USER=KEY,
        MINIO_ROOT_PASSWORD=SECRET,
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
    )
    return port


def start_garage(program):
    port, rpc = free_ports(2)
    (DIRECTORY / "garage.toml").write_text(
        f"metadata_dir = 'meta'\ndata_dir = 'data'\nreplication_factor = 1\nrpc_secret = '{'1' * 64}'\n"
        f"rpc_bind_addr = '127.0.0.1:{rpc}'\nrpc_public_addr = '127.0.0.1:{rpc}'\n"
        f"[s3_api]\ns3_region = 'us-east-1'\napi_bind_addr = '127.0.0.1:{port}'\n"
    )
    garage = [program, "--config", "garage.toml"]
    start([*garage, "server"])

    def tell(*words):
        return subprocess.run(
            [*garage, *words], cwd=DIRECTORY, capture_output=True, text=True, check=True
        ).stdout

    once_ready(lambda: tell("status"), subprocess.CalledProcessError)
    tell(
        "layout",
        "assign",
        "--zone",
        "here",
        "--capacity",
        "100G",
        tell("node", "id", "--quiet").split("@")[0],
    )
    tell("layout", "apply", "--version", "1")
    tell("key", "import", "--yes", KEY, SECRET)
    tell("bucket", "create", BUCKET)
    tell("bucket", "allow", "--read", "--write", "--key", KEY, BUCKET)
    return port


def start_weed(program):
    names = [f"-{part}.port{kind}" for part in ["s3", "master", "volume", "filer"] for kind in ["", ".grpc"]]
    ports = free_ports(len(names))
    identity = {
        "name": "ramet",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (DIRECTORY / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = [
        "-ip=127.0.0.1",
        "-dir=.",
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-volume.max=100",
    ]
    options += ["-master.volumeSizeLimitMB=256", "-master.telemetry=false"]
    start([program, "server", *options, *(f"{name}={port}" for name, port in zip(names, ports))])
    return ports[0]


def make_bucket(port):
    config = botocore.config.Config(proxies={}, retries={"max_attempts": 0})
    client = boto3.client(
        "s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1", config=config
    )
    if not client.list_buckets()["Buckets"]:
        client.create_bucket(Bucket=BUCKET)
    client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
    client.delete_object(Bucket=BUCKET, Key="ready")


def read_faults():
    try:
        return json.loads((DIRECTORY / "faults").read_text())
    except FileNotFoundError:
        return {}


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    counter = itertools.count(1)
    lock = threading.Lock()

    def log_message(self, *ignored):
        pass

    def fault(self):
        faults = read_faults()
        is_concerned = (
            faults.get("method", self.command) == self.command and faults.get("path", "") in self.path
        )
        return faults if faults and is_concerned and next(self.counter) % faults.get("every", 1) == 0 else {}

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in {"content-length", "transfer-encoding", "connection"}:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def serve(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        with self.lock, (DIRECTORY / "requests").open("a") as log:
            print(time.monotonic(), self.command, self.path, file=log)
        fault = self.fault()
        while fault.get("hang") and read_faults().get("hang"):
            time.sleep(0.05)
        if "status" in fault:
            headers = [("Retry-After", str(fault["retry_after"]))] if "retry_after" in fault else []
            error = f"<Error><Code>{fault['code']}</Code><Message>injected</Message></Error>"
            return self.answer(fault["status"], headers, error.encode())
        self.close_connection = "drop" in fault or len(body) < size
        if fault.get("drop") == "request" or len(body) < size:
            return None
        # The signature covers the Host header, so that stays as it is.
        server = http.client.HTTPConnection("127.0.0.1", SERVER_PORT)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        server.request(self.command, self.path, body if self.command == "PUT" else None, headers)
        response = server.getresponse()
        content = response.read()
        server.close()
        if "stranger" in fault and (prefixes := parse_qs(urlsplit(self.path).query).get("prefix")):
            entry = f"<Contents><Key>{prefixes[0]}{fault['stranger']}</Key></Contents>"
            content = content.replace(b"</ListBucketResult>", f"{entry}</ListBucketResult>".encode())
        return None if self.close_connection else self.answer(response.status, response.getheaders(), content)

    do_GET = do_PUT = do_DELETE = serve


class QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A node that is killed hangs up at any time."""


if len(sys.argv) > 3:
    SERVER_PORT = {"garage": start_garage, "minio": start_minio, "weed": start_weed}[Path(sys.argv[3]).name](
        sys.argv[3]
    )
else:
    SERVER_PORT = start_moto()
once_ready(
    lambda: make_bucket(SERVER_PORT), (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
)
proxy = QuietServer((HOST, 0), Proxy)
print(proxy.server_port, SERVER_PORT, flush=True)
proxy.serve_forever()
