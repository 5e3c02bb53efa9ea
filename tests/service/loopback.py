"""Small HTTP servers on loopback, whose behaviour a test scripts."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx

from tests.service.processes import PATIENCE


@contextmanager
def listening(handle, tls=None):
    """Yields the URL of a server that passes each request to `handle`."""

    class Handler(BaseHTTPRequestHandler):
        do_GET = do_POST = handle

        def body(self):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def answer(self, status, content=b"", headers=(), length=None):
            self.send_response(status)
            length = len(content) if length is None else length
            for name, value in (dict(headers) | {"Content-Length": length}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def faulty_proxy(upstream, faults):
    """`faults` maps the end of a path to what goes wrong with its first few requests."""
    seen = []

    def relay(request):
        seen.append(request)
        script = next((left for end, left in faults.items() if request.path.endswith(end)), [])
        fault = script.pop(0) if script else None
        if fault == "hang up":
            return
        body = request.body()
        if isinstance(fault, int):
            return request.answer(fault, headers={"Retry-After": 0})
        how = {"headers": request.headers.items(), "content": body, "timeout": PATIENCE}
        response = httpx.request(request.command, upstream + request.path, **how)
        content = response.content
        sent = {"cut short": content[: len(content) // 2], "damage": content[::-1]}
        if fault != "lose the answer":
            request.answer(response.status_code, sent.get(fault, content), length=len(content))

    with listening(relay) as url:
        yield SimpleNamespace(url=url, seen=seen)
