import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from eventcloud.errors import QueryError
from eventcloud.limits import Limits
from eventcloud.peers.query.fetching import fetch
from eventcloud.sparql.steps import Fetch, Fetched

LIMITS = Limits(publication_bytes=1000, query_time_s=20)
ZIPPED = gzip.compress(bytes(100_000))
ANSWERS = {
    "/data": (200, {"Content-Type": "Text/Turtle; charset=utf-8"}, b"data"),
    "/full": (200, {}, bytes(1000)),
    "/large": (200, {}, bytes(1001)),
    "/zipped": (200, {"Content-Encoding": "gzip"}, ZIPPED),
    "/cut": (200, {"Content-Length": "10"}, b"12345"),
    "/missing": (404, {}, b"no"),
    "/moved": (302, {"Location": "/data", "Content-Length": "1000000000"}, b""),
    "/loop": (302, {"Location": "/loop"}, b""),
    "/elsewhere": (302, {"Location": "http://localhost:PORT/data"}, b""),
    "/as-user": (302, {"Location": "http://user@127.0.0.1:PORT/data"}, b""),
}


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers, body = ANSWERS[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value.replace("PORT", str(self.server.server_port)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def get(web, path):
    host = f"127.0.0.1:{web.server_port}"
    return await fetch(Fetch(f"http://{host}{path}", "text/turtle"), [host], LIMITS)


async def test_a_redirect_is_followed_without_reading_its_body(web):
    assert await get(web, "/moved") == Fetched("text/turtle", b"data")


async def test_an_answer_may_fill_the_limit_and_is_not_unzipped_past_it(web):
    assert await get(web, "/full") == Fetched("text/plain", bytes(1000))
    assert (await get(web, "/zipped")).body == ZIPPED


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/large", "past the limit of 1000 bytes"),
        ("/cut", "cannot fetch .* complete message body"),
        ("/missing", "cannot fetch .* 404"),
        ("/loop", "too many redirects"),
        ("/elsewhere", "--allow-host localhost"),
        ("/as-user", "without a user name"),
    ],
)
async def test_a_fetch_that_fails_names_its_cause(web, path, cause):
    with pytest.raises(QueryError, match=cause):
        await get(web, path)
    assert set(web.asked) == {path}
