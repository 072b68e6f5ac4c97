"""Serves the requests of E2B's code interpreter SDKs in a guest, on Jupyter's kernels.

The node has this text built in, and its template `code-interpreter-v1` runs it as a service. Only the gateway
reaches it from outside the guest, and that has checked the caller.
"""

import json
import os
import queue
import select
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager  # type: ignore[import-not-found,unused-ignore]
from jupyter_client.manager import KernelManager  # type: ignore[import-not-found,unused-ignore]

Json = dict[str, Any]

HOME = "/home/user"
SECRETS = Path("/etc/ramet/secrets")  # The sandbox's variables. They come after this server has started.
MAX_REQUEST_BYTES = 64 * 2**20
MAX_CONTEXTS = 64
START_SECONDS = 600

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/x-columns+json": "data",
}

# It runs in each Python kernel. Besides Jupyter's own forms, E2B gives a data frame as its columns, a list or a
# dict as JSON, and a string without quotes.
PYTHON_SETUP = """
def _set_up():
    import json
    from IPython.core.formatters import JSONFormatter

    def plain(value):
        try:
            return json.loads(json.dumps(value, allow_nan=False, default=lambda other: other.tolist()))
        except (TypeError, ValueError, AttributeError):
            return None

    def columns(frame):
        rows = json.loads(frame.to_json(orient="values", date_format="iso", default_handler=str))
        return {str(name): [row[index] for row in rows] for index, name in enumerate(frame.columns)}

    display = get_ipython().display_formatter
    table = JSONFormatter(parent=display, format_type="application/x-columns+json", print_method="_repr_columns_")
    display.formatters[table.format_type] = table
    for module in ("pandas", "pandas.core.frame"):
        table.for_type_by_name(module, "DataFrame", columns)
    for kind in (list, dict):
        display.formatters["application/json"].for_type(kind, plain)
    display.formatters["text/plain"].for_type(str, lambda text, out, _: out.text(repr(text) if len(out.stack) > 1 else text))

_set_up()
del _set_up
"""

# The first plot would otherwise pay for these in every sandbox. The names are not left behind.
PYTHON_WARM_UP = "__import__('pandas'); __import__('matplotlib.pyplot')"


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def sandbox_variables() -> dict[str, str]:
    items = SECRETS.read_text(errors="replace").split("\0") if SECRETS.exists() else []
    return {name: value for name, _, value in (item.partition("=") for item in items if item)}


def result_of(content: Json, is_main: bool) -> Json:
    known = {FORMATS[kind]: value for kind, value in content["data"].items() if kind in FORMATS}
    extra = {kind: value for kind, value in content["data"].items() if kind not in FORMATS}
    return {"type": "result", "is_main_result": is_main, "extra": extra, **known}


def error_of(name: str, value: str, traceback: str = "") -> Json:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def event_of(message: Json) -> Json | None:
    content = message["content"]
    match message["msg_type"]:
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "execute_result" | "display_data":
            return result_of(content, message["msg_type"] == "execute_result")
        case "error":
            return error_of(content["ename"], content["evalue"], "\n".join(content["traceback"]))
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    return None


def kernel_for(language: str) -> str:
    kernels = {
        each["spec"]["language"].lower(): name for name, each in KernelSpecManager().get_all_specs().items()
    }
    if language not in kernels:
        raise Refusal(
            HTTPStatus.BAD_REQUEST,
            f"Ramet doesn't offer the language '{language}': this sandbox has kernels for {', '.join(kernels)}",
        )
    return str(kernels[language])


class Context:
    """One kernel, which runs one piece of code at a time."""

    def __init__(self, language: str, directory: str) -> None:
        if not os.path.isdir(directory):
            raise Refusal(HTTPStatus.BAD_REQUEST, f"there is no directory {directory}")
        self.id = str(uuid.uuid4())
        self.language = language
        self.directory = directory
        self._turn = threading.Lock()
        self._manager = KernelManager(
            kernel_name=kernel_for(language), transport="ipc", ip=f"/run/kernel-{self.id}"
        )
        self._manager.start_kernel(cwd=directory, env=os.environ | sandbox_variables())
        self._connect()

    def describe(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.directory}

    def _connect(self) -> None:
        self._client = self._manager.client()
        self._client.start_channels(stdin=False, hb=False, control=False)
        self._client.wait_for_ready(START_SECONDS)
        self._given: dict[str, str] = {}
        self.run_quietly(PYTHON_SETUP)

    def restart(self) -> None:
        self._manager.interrupt_kernel()
        with self._turn:
            self._start_anew()

    def _start_anew(self) -> None:
        self._client.stop_channels()
        self._manager.restart_kernel(now=True)
        self._connect()

    def end(self) -> None:
        self._manager.shutdown_kernel(now=True)

    def run_quietly(self, python: str) -> None:
        if self.language == "python":
            for _ in self._follow(
                self._client.execute(python, silent=True, stop_on_error=False), lambda: False
            ):
                pass

    def execute(
        self, code: str, variables: dict[str, str], is_abandoned: Callable[[], bool]
    ) -> Iterator[Json]:
        with self._turn:
            if not self._manager.is_alive():
                self._start_anew()
            if (lasting := sandbox_variables()) != self._given:
                self.run_quietly(f"__import__('os').environ.update({lasting!r})")
                self._given = lasting
            if variables:
                self.run_quietly(
                    f"_earlier = {{name: __import__('os').getenv(name) for name in {list(variables)!r}}}\n"
                    f"__import__('os').environ.update({variables!r})"
                )
            yield from self._follow(
                self._client.execute(code, allow_stdin=False, stop_on_error=False), is_abandoned
            )
            if variables and self._manager.is_alive():
                self.run_quietly(
                    "[__import__('os').environ.pop(name, None) if value is None else "
                    "__import__('os').environ.update({name: value}) for name, value in globals().pop('_earlier').items()]"
                )

    def _follow(self, request: str, is_abandoned: Callable[[], bool]) -> Iterator[Json]:
        was_interrupted = False
        while True:
            if not was_interrupted and is_abandoned():
                self._manager.interrupt_kernel()
                was_interrupted = True
            try:
                message = self._client.get_iopub_msg(timeout=0.25)
            except queue.Empty:
                if not self._manager.is_alive():
                    yield error_of(
                        "KernelDied", "the kernel has died, perhaps for lack of memory, and its state is lost"
                    )
                    return
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                # The replies say nothing more, and would pile up.
                while self._client.shell_channel.msg_ready():
                    self._client.get_shell_msg()
                return
            if event := event_of(message):
                yield event


class Contexts:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._by_id: dict[str, Context] = {}
        self._defaults: dict[str, str] = {}

    def all(self) -> list[Context]:
        return list(self._by_id.values())

    def add(self, language: str | None, directory: str | None) -> Context:
        with self._lock:
            if len(self._by_id) >= MAX_CONTEXTS:
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"a sandbox may have {MAX_CONTEXTS} contexts")
            context = Context((language or "python").lower(), directory or HOME)
            self._by_id[context.id] = context
            return context

    def default(self, language: str | None) -> Context:
        language = (language or "python").lower()
        with self._lock:
            if self._defaults.get(language) not in self._by_id:
                self._defaults[language] = self.add(language, None).id
            return self._by_id[self._defaults[language]]

    def find(self, id: str) -> Context:
        if id not in self._by_id:
            raise Refusal(HTTPStatus.NOT_FOUND, f"there is no context {id}")
        return self._by_id[id]

    def remove(self, id: str) -> None:
        self.find(id).end()
        del self._by_id[id]


CONTEXTS = Contexts()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self) -> None:
        self.close_connection = True
        try:
            match self.command, self.path.strip("/").split("/"):
                case "GET", ["health"]:
                    self.answer(HTTPStatus.OK, "OK")
                case "POST", ["execute"]:
                    self.execute(self.read_request())
                case "GET", ["contexts"]:
                    self.answer(HTTPStatus.OK, [context.describe() for context in CONTEXTS.all()])
                case "POST", ["contexts"]:
                    request = self.read_request()
                    self.answer(
                        HTTPStatus.OK, CONTEXTS.add(request.get("language"), request.get("cwd")).describe()
                    )
                case "POST", ["contexts", id, "restart"]:
                    CONTEXTS.find(id).restart()
                    self.answer(HTTPStatus.OK, None)
                case "DELETE", ["contexts", id]:
                    CONTEXTS.remove(id)
                    self.answer(HTTPStatus.OK, None)
                case _:
                    raise Refusal(HTTPStatus.NOT_FOUND, "the code interpreter has no such route")
        except Refusal as refusal:
            self.answer(refusal.status, str(refusal))

    do_GET = do_POST = do_DELETE = serve

    def read_request(self) -> Json:
        try:
            size = int(self.headers["Content-Length"] or "")
            request = json.loads(self.rfile.read(size)) if 0 <= size <= MAX_REQUEST_BYTES else None
        except ValueError:
            request = None
        if not isinstance(request, dict):
            raise Refusal(
                HTTPStatus.BAD_REQUEST, "send a JSON object of up to 64 MiB, with its Content-Length"
            )
        return request

    def answer(self, status: HTTPStatus, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def execute(self, request: Json) -> None:
        code, variables = request.get("code"), request.get("env_vars") or {}
        if not isinstance(code, str) or not isinstance(variables, dict):
            raise Refusal(HTTPStatus.BAD_REQUEST, "code must be text, and env_vars an object")
        id = request.get("context_id")
        context = CONTEXTS.find(id) if id else CONTEXTS.default(request.get("language"))
        if variables and context.language != "python":
            raise Refusal(HTTPStatus.BAD_REQUEST, "Ramet offers env_vars only for Python")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/x-ndjson")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in context.execute(code, variables, self.has_client_left):
            self.send_chunk(json.dumps(event) + "\n")
        self.send_chunk(json.dumps({"type": "end_of_execution"}) + "\n")
        self.send_chunk("")

    def has_client_left(self) -> bool:
        """A client that gives up, as at its timeout, has the code interrupted."""
        return bool(select.select([self.connection], [], [], 0)[0])

    def send_chunk(self, text: str) -> None:
        if not self.has_client_left():
            try:
                self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())
            except ConnectionError:
                return

    def log_message(self, format: str, *arguments: object) -> None:
        pass


if __name__ == "__main__":
    CONTEXTS.default("python").run_quietly(PYTHON_WARM_UP)
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
