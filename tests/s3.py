"""S3 servers on loopback, and a proxy before them that counts requests and fails those that a test picks."""

import http.client
import os
import subprocess
import threading
import time
from collections import namedtuple
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote
from uuid import uuid4

import boto3

from tests.compose import PROGRAMS, free_port
from tests.project import wait_until

Request = namedtuple("Request", "method key query headers")


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        yield server.server_port
        server.shutdown()


@contextmanager
def moto(folder):
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import WSGIRequestHandler, make_server

    class Quiet(WSGIRequestHandler):
        def log(self, *_):
            pass

    def one_at_a_time(environ, start):
        """Moto checks a condition and writes in two steps."""
        with lock:
            return list(app(environ, start))

    app, lock = create_backend_app("s3"), threading.Lock()
    with serving(make_server("127.0.0.1", 0, one_at_a_time, threaded=True, request_handler=Quiet)) as port:
        yield port


@contextmanager
def minio(folder):
    def ready():
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    port = int(free_port())
    settings = {"ROOT_USER": "latentmill", "ROOT_PASSWORD": "latentmill", "UPDATE": "off", "BROWSER": "off"}
    environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()} | {"HOME": str(folder)}
    command = [PROGRAMS / "minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=environment) as server:
        try:
            wait_until(ready)
            yield port
        finally:
            server.kill()


SERVERS = {"moto": moto, "minio": minio}


class Bucket:
    """`fault(request)` may give a status, or "stall", "cut off", "lose the answer" or "ignore conditions"."""

    def __init__(self, port):
        self.name, self.port, self.requests, self.fault = uuid4().hex, port, [], lambda request: None
        self.direct = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        self.direct.create_bucket(Bucket=self.name)

    @classmethod
    @contextmanager
    def on(cls, port):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Proxy)
        server.bucket, server.handle_error = cls(port), lambda *_: None  # clients are killed in mid-request
        server.socket.listen(256)
        with serving(server) as proxy:
            server.bucket.endpoint = f"http://127.0.0.1:{proxy}"
            yield server.bucket

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, data):
        self.direct.put_object(Bucket=self.name, Key=key, Body=data)

    def delete(self, key):
        self.direct.delete_object(Bucket=self.name, Key=key)

    def upload(self, folder, prefix=""):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}{path.relative_to(folder)}", path.read_bytes())

    def asked(self, method, ending=""):
        return [request for request in self.requests if request.method == method and request.key.endswith(ending)]


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        bucket, (path, _, query) = self.server.bucket, self.path.partition("?")
        body, headers = self.rfile.read(length := int(self.headers["Content-Length"] or 0)), dict(self.headers)
        if len(body) < length:
            raise ConnectionError
        bucket.requests.append(request := Request(self.command, unquote(path)[len(bucket.name) + 2 :], query, headers))
        if isinstance(fault := bucket.fault(request), int):
            return self.answer(fault, [], f"<Error><Code>Injected</Code><Message>{fault}</Message></Error>".encode())
        if fault == "stall":
            time.sleep(1)
            raise ConnectionError
        with closing(http.client.HTTPConnection("127.0.0.1", bucket.port)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            data = response.read()
        if fault == "lose the answer":
            raise ConnectionError
        if fault == "ignore conditions" and response.status == 412:
            return self.answer(200, [], b"")
        self.answer(response.status, response.getheaders(), data, fault == "cut off")

    def answer(self, status, headers, data, cut_off=False):
        self.send_response_only(status)
        headers = {name.lower(): value for name, value in headers}
        for name, value in ({"content-length": len(data)} | headers).items():
            if name not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data[: len(data) // 2] if cut_off else data)
        self.close_connection |= cut_off

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
