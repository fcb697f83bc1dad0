"""A page's EventSource, and a browser's password box, in headless Chromium."""

import socket
from urllib.parse import urlencode

import pytest
from playwright.sync_api import sync_playwright

import eventcloud
from tests.cli.processes import PATIENCE_S, CommandLine, wait_until
from tests.proxies.gateway.browser import CHROMIUM, launch_chromium
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.streams import Topic, event_stream
from tests.secure import secure_cloud

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on the PATH")

LISTEN = """url => {
    window.seen = { values: [], open: 0, error: 0, end: 0, missed: 0 };
    window.source = new EventSource(url);
    source.onmessage = (event) => seen.values.push(JSON.parse(event.data).bindings[0].n.value);
    for (const type of ["open", "error", "end", "missed"]) {
        source.addEventListener(type, () => seen[type]++);
    }
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


class Page:
    def __init__(self, browser, gateway, **parameters):
        self._page = browser.new_page()
        self._page.goto(f"{gateway.url}/healthz")
        self._page.evaluate(LISTEN, f"/subscribe?{urlencode(parameters)}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._page.close()

    def until(self, condition):
        """Or until it has closed for good. Returns what it has seen."""
        self._page.wait_for_function(
            f"source.readyState === 2 || {condition}", timeout=PATIENCE_S * 1000
        )
        return self._page.evaluate("({...seen, closed: source.readyState === 2})")


@pytest.fixture
def address():
    """Ours throughout, and dead until a server listens on it."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_it_resumes_after_the_cloud_was_away(browser, address, tmp_path):
    start_peer = "peer", f"--listen={address}", "--data=peer", "--create"
    with CommandLine("", tmp_path) as command_line:
        peer, _ = command_line.serve(*start_peer)
        with (
            eventcloud.connect(address) as cloud,
            running_gateway(address, tmp_path) as first,
            Page(browser, first, name="page", query=(topic := Topic(cloud)).query) as page,
        ):
            page.until("seen.open")
            topic.publish("ab")
            page.until("seen.values.length === 2")
            for process in first.process, peer:
                process.kill()
                process.wait()
            with running_gateway(address, tmp_path, "--timeout=0.2", listen=first.address) as again:
                assert again.http.get("/subscribe?name=page").status_code == 503
                assert not page.until("seen.open > 2")["closed"]
                command_line.serve(*start_peer)
                topic.publish("cd")
                assert page.until("seen.values.includes('d')")["values"] == list("abcd")


@pytest.mark.parametrize("values", ["", "a"])
def test_end_does_not_revive_a_deleted_subscription(browser, gateway, shared_cloud, values):
    topic = Topic(shared_cloud)
    with Page(browser, gateway, name=topic.name, query=topic.query) as page:
        page.until("seen.open")
        topic.publish(values)
        page.until(f"seen.values.length === {len(values)}")
        shared_cloud.subscriber().unsubscribe(topic.name)
        seen = page.until("seen.open > 1")
    assert (seen["end"], seen["closed"], topic.subscriptions()) == (1, True, [])


def test_it_does_not_take_its_name_back_from_a_newer_stream(browser, gateway, shared_cloud):
    topic = Topic(shared_cloud)
    with Page(browser, gateway, name=topic.name, query=topic.query) as page:
        page.until("seen.open")
        with event_stream(gateway, name=topic.name):
            assert page.until("seen.open > 1")["closed"]


def test_a_break_before_the_first_event_is_no_first_visit(browser, shared_cloud, tmp_path):
    deleted, unnamed = Topic(shared_cloud), Topic(shared_cloud)
    with (
        running_gateway(shared_cloud.address, tmp_path) as first,
        Page(browser, first, name=deleted.name, query=deleted.query) as of_deleted,
        Page(browser, first, query=unnamed.query) as of_unnamed,
    ):
        for page in of_deleted, of_unnamed:
            page.until("seen.open")
        first.process.kill()
        first.process.wait()
        shared_cloud.subscriber().unsubscribe(deleted.name)
        with running_gateway(shared_cloud.address, tmp_path, listen=first.address):
            assert of_deleted.until("seen.open > 1")["closed"]
            assert not deleted.subscriptions()
            of_unnamed.until("seen.open > 1")
            unnamed.publish("a")
            seen = of_unnamed.until("seen.values.length")
            assert (seen["missed"], seen["values"]) == (1, ["a"])


def test_a_browser_is_never_asked_for_a_password(browser, tmp_path):
    """This one would answer with a good token, and then send it wherever it was asked to."""
    with secure_cloud(tmp_path, peers=1, http_port=0) as cloud:
        credentials = {"username": "me", "password": cloud.token()}
        page = browser.new_page(ignore_https_errors=True, http_credentials=credentials)
        assert page.goto(f"{cloud.url}/status").status == 401
        assert page.evaluate("async () => (await fetch('/status')).status") == 401
        page.evaluate(LISTEN, "/subscribe?query=ASK{?s ?p ?o}")
        wait_until(lambda: page.evaluate("seen.open + seen.error"))
        assert page.evaluate("seen.open") == 0
        page.close()
