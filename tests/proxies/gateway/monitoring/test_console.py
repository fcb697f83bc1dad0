"""The console, driven in headless Chromium."""

import re
import uuid
from itertools import permutations

import pytest
from playwright.sync_api import expect

from tests.barred import BARRED_AT, with_first_peer_barred, with_problems
from tests.cli.processes import PATIENCE_S
from tests.proxies.gateway.browser import CHROMIUM
from tests.secure import secure_cloud

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on the PATH")

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"
SIDE = 2**32


def run(page, query):
    page.fill("#query-text", query)
    page.press("#query-text", "Control+Enter")
    return page.locator("#query-result")


def poll_now(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_every_zone_is_drawn_in_every_projection(visit, gateway, shared_cloud):
    status, page = shared_cloud.status(), visit(gateway.url)
    expect(page.locator("#peer-table .state")).to_have_text(["up"] * 3)
    expect(page.locator(".replica")).to_have_count(9)
    measure = """() => [...document.querySelectorAll('.zone')].map((zone) => {
        const {width, height} = zone.parentNode.style;
        return [zone.dataset.zone, parseFloat(width) * parseFloat(height) / 1e4]})"""
    for across, up in permutations(["subject", "object", "graph"], 2):
        page.select_option("#across", across)
        page.select_option("#up", up)
        drawn = page.evaluate(measure)
        for zone in status["zones"]:
            (left, right), (bottom, top) = zone["box"][across], zone["box"][up]
            area = sum(share for id_, share in drawn if id_ == zone["id"])
            assert area == pytest.approx((right - left) * (top - bottom) / SIDE**2, rel=1e-3)
    page.locator(".zone").first.focus()
    expect(page.locator("#zone-detail")).to_contain_text("Replicas on")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_queries_of_every_form_and_their_errors(visit, gateway, shared_cloud):
    thing, page = f"urn:{uuid.uuid4()}", visit(gateway.url, expected=[400])
    literal = f'"{MARKUP}\\t\\"é\\\\n"@en'
    shared_cloud.putget().put(f"<{thing}> <javascript:alert(1)> {literal} .", format="turtle")
    cells = [thing, "javascript:alert(1)", f'{MARKUP}\t"é\\n@en']
    rows = run(page, f"SELECT ?none ?p ?o {{ <{thing}> ?p ?o }}")
    expect(rows.locator("td")).to_have_text(["", *cells[1:]])
    for query in f"DESCRIBE <{thing}>", f"CONSTRUCT WHERE {{ <{thing}> ?p ?o }}":
        expect(run(page, f"ASK {{ <{thing}> ?p ?o }}")).to_have_text("true")
        expect(run(page, query).locator("td")).to_have_text(cells)
    expect(run(page, f"SELECT * {{ ?s <{thing}> ?o }}")).to_have_text("Nothing matches.")
    tens = " ".join(f"VALUES ?{name} {{ 0 1 2 3 4 5 6 7 8 9 }}" for name in "abcd")
    expect(run(page, f"SELECT ?a {{ {tens} }}").locator("tbody tr")).to_have_count(500)
    expect(page.locator("#query-state")).to_contain_text("The first 500 rows")
    run(page, 'SELECT "<b id=planted>" {}')
    expect(page.locator("#query-error")).to_contain_text("<b id=planted>")
    expect(rows).to_be_empty()


def test_a_tail_shows_matches_and_leaves_the_notifications(visit, gateway, shared_cloud):
    name, predicate = f"{MARKUP} {uuid.uuid4()}", f"<urn:{uuid.uuid4()}>"
    with shared_cloud.subscriber() as subscriber:
        named = subscriber.subscribe(f"SELECT ?v {{ ?s {predicate} ?v }}", name=name)
        page = visit(gateway.url)
        page.fill("#find", name.upper())
        page.get_by_label(f"Tail {name}").click()
        expect(page.locator("#tail-state")).to_contain_text("Live")
        with shared_cloud.publisher(name) as publisher:
            for number in range(120):
                publisher.publish(f'[] {predicate} "{MARKUP}{number}" .', format="turtle")
        poll_now(page)
        for rate in "#publications svg", "#notifications svg":
            expect(page.locator(rate)).to_have_accessible_name(re.compile("at most [1-9]"))
        expect(page.locator("#tail-state")).to_have_text("Live · 120 notifications")
        expect(page.locator(".note")).to_have_count(100)
        expect(page.locator(".note").first).to_contain_text(f"{name} #120")
        expect(page.locator(".note .value").first).to_have_text(f"{MARKUP}119")
        expect(page.locator("#subscription-table .lag")).to_have_text("120")
        page.click("#tail-stop")
        expect(page.locator("#tail-state")).to_contain_text("Stopped")
        assert named.receive(timeout=PATIENCE_S).offset == 1
        named.unsubscribe()


def test_trouble_is_shown_and_passes(visit, gateway, shared_cloud):
    """The page is given the answers of a cloud in trouble: making one takes many seconds."""
    status, page = shared_cloud.status() | {"healthy": False}, visit(gateway.url, expected=[503])

    def answer(badge, **response):
        page.route("**/status", lambda route: route.fulfill(**response))
        poll_now(page)
        expect(page.locator("#health")).to_have_text(badge)

    answer("Degraded", json=with_problems(status, MARKUP))
    expect(page.locator("#banner")).to_contain_text(f"link to {status['peers'][1]['id']} is broken")
    expect(page.locator("#banner")).to_contain_text(MARKUP)
    expect(page.locator("#peer-table").get_by_text("broken link")).to_have_count(2)
    status["peers"][0]["up"] = False
    answer("Degraded", json=status)
    expect(page.locator(".replica.bad")).to_have_count(3)
    status["quads"] = status["zones"][0]["quads"] = None
    answer("Partly unavailable", json=status)
    expect(page.locator(".zone.bad").first).to_contain_text("no majority")
    answer("Not answering", status=503, body=MARKUP)
    expect(page.locator("#banner")).to_contain_text(MARKUP)
    expect(page.locator(".stale #peer-table tbody tr")).to_have_count(3)
    page.unroute("**/status")
    poll_now(page)
    expect(page.locator("#banner")).to_be_hidden()


def test_a_barred_peer_is_shown_with_the_evidence(visit, gateway, shared_cloud):
    details, page = [MARKUP, "x" * 300], visit(gateway.url, expected=[403])
    status = with_first_peer_barred(shared_cloud.status(), f"{MARKUP}:1", details)
    cheat, *accusers = (peer["id"] for peer in status["peers"])
    card, states = page.locator("#barred"), page.locator("#peer-table .state")

    def answer(**response):
        page.route("**/status", lambda route: route.fulfill(**response))
        poll_now(page)

    expect(states).to_have_text(["up"] * 3)
    expect(card).to_be_hidden()
    status["peers"][1]["up"] = False
    answer(json=status)
    expect(card).to_be_visible()
    expect(states).to_have_text(["barred", "down", "up"])
    expect(page.locator("#banner")).to_contain_text("1 peer down. 1 peer barred.")
    summary = card.locator(".verdict > p")
    expect(summary.locator(".mono")).to_have_text([cheat, f"{MARKUP}:1", status["zones"][0]["id"]])
    expect(summary.locator("time")).to_have_attribute("datetime", re.compile(BARRED_AT))
    expect(summary.locator("time")).to_contain_text(re.compile("202[56]"))
    for column, cells in (1, accusers), (2, ["data"] * 2), (4, details):
        expect(card.locator(f"td:nth-child({column})")).to_have_text(cells)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    answer(status=403, body="no right to read")
    expect(card).to_be_hidden()


def test_a_cloud_with_keys_asks_for_a_token(visit, tmp_path):
    def enter(token):
        page.fill("#token", token)
        with page.expect_navigation():
            page.press("#token", "Enter")

    def statuses(token):
        paths, headers = ["status", "metrics"], {"Authorization": f"Bearer {token}"}
        return [page.request.get(f"{cloud.url}/{path}", headers=headers).status for path in paths]

    with secure_cloud(tmp_path, peers=1, http_port=0) as cloud:
        page, narrow = visit(cloud.url, expected=[401, 403]), cloud.token("write")
        assert [statuses(""), statuses(narrow)] == [[401, 401], [403, 403]]
        enter("wrong")
        expect(page.locator("#token-error")).to_contain_text("token")
        enter(narrow)
        for panel in "#plot", "#peer-table", "#subscription-table":
            expect(page.locator(panel)).to_contain_text("Your token may not see this")
        page.click("#token-change")
        enter(token := cloud.token("read", "subscribe"))
        expect(page.locator(".zone")).to_have_count(1)
        expect(run(page, "ASK {}")).to_have_text("true")
        page.click("#tail-start")
        expect(page.locator("#tail-state")).to_contain_text("Live")
        assert page.evaluate("[sessionStorage['eventcloud.token'], localStorage.length]") == [
            token,
            0,
        ]
        assert statuses(token) == [200, 200]
        cloud.revoke(token)
        poll_now(page)
        expect(page.locator("#token-error")).to_contain_text("revoked")
        expect(page.locator("#plot")).to_have_text("Needs a token.")
        expect(page.locator("#subscription-table")).to_have_text("Needs a token.")
        page.goto("about:blank")
