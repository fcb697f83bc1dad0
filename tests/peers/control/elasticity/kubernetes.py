"""A mock of the one resource of the Kubernetes API that peers use, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api = self.server
        if self.headers["Authorization"] != f"Bearer {api.token}":
            return self.answer(401, {"message": "Unauthorized"})
        if self.path != "/apis/apps/v1/namespaces/test/statefulsets/eventcloud-peer/scale":
            return self.answer(404, {"message": "not found"})
        if self.command == "PUT":
            scale = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            api.before_write(scale["spec"]["replicas"])
            if scale["metadata"]["resourceVersion"] != str(len(api.sizes)):
                return self.answer(409, {"message": "the object has been modified"})
            api.sizes.append(scale["spec"]["replicas"])
        api.calls += 1
        scale = {"kind": "Scale", "metadata": {"resourceVersion": str(len(api.sizes))}}
        return self.answer(200, scale | {"spec": {"replicas": api.sizes[-1]}})

    do_PUT = do_GET

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def mock_api(folder, size):
    """`sizes` is the set's history, and `options(ordinal)` what that pod's provisioner needs."""
    with HTTPServer(("127.0.0.1", 0), Handler) as api:
        api.sizes, api.token, api.calls, api.before_write = [size], "secret", 0, lambda _: None
        (folder / "token").write_text("secret\n")
        api.options = lambda ordinal, uid="first": {
            "api": f"http://127.0.0.1:{api.server_port}",
            "namespace": "test",
            "pod": f"eventcloud-peer-{ordinal}",
            "uid": uid,
            "token_file": str(folder / "token"),
        }
        threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()
