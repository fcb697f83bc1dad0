"""The console as a place to work, and through outages, in headless Chromium."""

import os
import re
import signal
import subprocess
import uuid

import pytest
from playwright.sync_api import expect

import eventcloud
from tests.cli.processes import PATIENCE_S
from tests.proxies.gateway.browser import CHROMIUM
from tests.proxies.gateway.monitoring.test_console import MARKUP, poll_now, run
from tests.proxies.gateway.running import running_gateway
from tests.secure import secure_cloud

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on the PATH")

DIGITS = "{ 0 1 2 3 4 5 6 7 8 9 }"
SERIES = f"""SELECT ?room ?t ?v {{ VALUES ?room {{ "hall" "roof" }} VALUES ?a {DIGITS}
    VALUES ?b {DIGITS} VALUES ?c {DIGITS} BIND(100 * ?a + 10 * ?b + ?c AS ?v)
    BIND("2026-01-01T00:00:00Z"^^xsd:dateTime + ?v * "PT1M"^^xsd:dayTimeDuration AS ?t) }}"""
SITE = """[shapes.s]
sources = "door"
shapes = "[] sh:targetSubjectsOf <urn:v> ; sh:property [ sh:path <urn:v> ; sh:maxInclusive 9 ] ."
[bridges.street]
from = "mqtt://127.0.0.1:9/street/#"
"""


def test_an_empty_cloud_says_how_to_fill_it_and_then_shows_what_comes(visit):
    with eventcloud.local(peers=1, http_port=0) as cloud:
        page = visit(cloud.url)
        commands = page.locator("#commands code")
        expect(commands.nth(1)).to_contain_text(cloud.status()["peers"][0]["address"])
        subprocess.run(commands.first.inner_text(), shell=True, check=True, timeout=PATIENCE_S)
        expect(page.locator("#welcome")).to_be_hidden()
        cloud.putget().put("<urn:a> <urn:b> <urn:c> .", "turtle")
        page.click("#query-run")
        expect(page.locator("#query-result tbody tr")).to_have_count(2)
        cloud.apply(SITE)
        with pytest.raises(eventcloud.RejectedError):
            cloud.publisher("door").publish(f'<urn:x> <urn:v> 10, "{MARKUP}" .', "turtle").wait()
        poll_now(page)
        expect(page.locator("#source-table .name")).to_have_text(["door", "hello"])
        page.fill("#find-source", "ell ")
        expect(page.locator("#source-table .name")).to_have_text(["hello"])
        expect(page.locator("#bridge-table")).to_contain_text("--allow-host")
        page.locator(".letter summary", has_text="is not at most 9").click()
        poll_now(page)
        expect(page.locator(".letter pre")).to_contain_text(MARKUP, use_inner_text=True)
        page.goto("about:blank")


def test_a_query_has_a_chart_a_download_a_link_a_history_and_a_draft(visit, gateway):
    page = visit(gateway.url)
    assert (
        page.locator("#query").bounding_box()["width"]
        == page.locator("main").bounding_box()["width"]
    )
    expect(run(page, SERIES).locator("tbody tr")).to_have_count(500)
    expect(page.locator("#query-chart .state")).to_have_text(["hall", "roof"])
    assert len(page.locator("#query-chart polyline").first.get_attribute("points").split()) > 1000
    with page.expect_download() as downloading:
        page.click("#query-download")
    assert len(downloading.value.path().read_text().splitlines()) == 2001
    page.click("#query-share")
    link = page.url
    expect(run(page, "ASK {}")).to_have_text("true")
    expect(page.locator("#query-chart")).to_be_hidden()
    page.fill("#query-text", "SELECT half")
    page.fill("#tail-text", "ASK half")
    page.reload()
    expect(page.locator("#query-text")).to_have_value("SELECT half")
    expect(page.locator("#tail-text")).to_have_value("ASK half")
    page.select_option("#query-history", index=1)
    expect(page.locator("#query-result")).to_have_text("true")
    page.goto(link)
    expect(page.locator("#query-text")).to_have_value(SERIES)
    expect(page.locator("#query-chart")).to_be_visible()


def test_iris_and_long_texts_can_be_opened(visit, gateway, shared_cloud):
    thing, page, long = f"urn:{uuid.uuid4()}", visit(gateway.url), "x" * 900 + "end"
    page.fill("#tail-text", f"CONSTRUCT WHERE {{ <{thing}> ?p ?o }}")
    page.click("#tail-start")
    expect(page.locator("#tail-state")).to_contain_text("Live")
    event = f'<{thing}:graph> {{ <{thing}> <urn:says> "{long}", 1, 2, 3, 4, 5, 6 }}'
    shared_cloud.putget().put(event, "trig")
    page.get_by_role("button", name="and 2 more").click()
    expect(page.locator(".note .value")).to_have_count(7)
    expect(page.locator(".note")).not_to_contain_text("end")
    page.locator(".note").get_by_role("button", name="show all").click()
    expect(page.locator(".note")).to_contain_text(long)
    for iri in "?s", "?g":
        run(page, f"SELECT {iri} {{ GRAPH ?g {{ ?s ?p 6 }} FILTER(?s = <{thing}>) }}")
        expect(page.locator("#query-result tbody tr")).to_have_count(1)
        page.locator("#query-result .uri").click()
        expect(page.locator("#query-result tbody tr")).to_have_count(7)


def test_a_subscription_shows_its_options_its_why_and_its_own_notifications(
    visit, gateway, shared_cloud
):
    name, predicate = f"{uuid.uuid4()}/{'long ' * 40}name", f"<urn:{uuid.uuid4()}>"
    query = f"SELECT (SUM(?v) AS ?sum) {{ ?s {predicate} ?v FILTER(?v > 5) }}"
    with shared_cloud.subscriber() as subscriber, shared_cloud.publisher() as publisher:
        sums, page = subscriber.subscribe(query, name=name, window="2events"), visit(gateway.url)
        page.fill("#find", name[:36] + " ")
        expect(page.locator("#subscription-table .options")).to_have_text(["--window 2 events"])
        assert page.locator("#subscription-table .name").evaluate(
            "e => e.scrollWidth <= e.clientWidth"
        )
        publisher.publish(f"[] {predicate} 3 .", "turtle").wait()
        page.get_by_label(f"Why {name}").click()
        expect(page.locator("#why")).to_contain_text("FILTER(?v > 5), where ?v was 3")
        publisher.publish(f"[] {predicate} 10 .", "turtle").wait()
        page.get_by_label(f"Tail {name}").click()
        expect(page.locator("#tail-title")).to_contain_text(name)
        expect(page.locator("#tail-state")).to_contain_text("Live")
        publisher.publish(f"[] {predicate} 20 .", "turtle")
        expect(page.locator(".note .value")).to_have_text(["30"])
        assert sums.receive(PATIENCE_S).offset == 1
        sums.unsubscribe()
        expect(page.locator("#tail-state")).to_contain_text("Stopped")


def test_focus_stays_with_its_subscription_as_rows_are_sorted(visit, gateway, shared_cloud):
    stem = uuid.uuid4().hex
    with shared_cloud.subscriber() as subscriber:
        made = [
            subscriber.subscribe(f"ASK {{ ?s <urn:{stem}{n}> ?o }}", name=stem + n) for n in "abc"
        ]
        page = visit(gateway.url)
        page.fill("#find", stem)
        names = page.locator("#subscription-table .name")
        expect(names).to_have_text([stem + each for each in "abc"])
        page.get_by_label(f"Tail {stem}c").focus()
        shared_cloud.putget().put(f"[] <urn:{stem}c> 1 .", "turtle")
        expect(names).to_have_text([stem + each for each in "cab"])
        expect(page.get_by_label(f"Tail {stem}c")).to_be_focused()
        for each in made:
            each.unsubscribe()


def test_a_freeze_and_a_restart_are_shown_and_the_tail_goes_on(visit, tmp_path):
    def publish(value):
        cloud.putget().put(f"[] <urn:v> {value} .", "turtle")

    with eventcloud.local(peers=1) as cloud:
        cloud.subscriber().subscribe("SELECT ?v { ?s <urn:v> ?v }", name="all").close()
        with running_gateway(cloud.address, tmp_path) as gateway:
            page, state = visit(gateway.url, expected=[503, "ERR_"]), "#tail-state"
            page.get_by_label("Tail all").click()
            expect(page.locator(state)).to_contain_text("Live")
            os.kill(pid := cloud.launcher.peers[0].pid, signal.SIGSTOP)
            try:
                expect(page.locator("#health")).to_have_text("Not answering")
                expect(page.locator("#banner")).to_contain_text("The gateway is up")
                expect(page.locator(state)).to_contain_text("Reconnecting")
            finally:
                os.kill(pid, signal.SIGCONT)
            publish(1)
            expect(page.locator(state)).to_have_text("Live · 1 notification")
        expect(page.locator("#health")).to_have_text("Gateway unreachable")
        expect(page.locator(state)).to_contain_text("Reconnecting")
        publish(2)
        with running_gateway(cloud.address, tmp_path, listen=gateway.address):
            expect(page.locator(state)).to_have_text("Live · 2 notifications")
            expect(page.locator("#tail-error")).to_be_hidden()
            expect(page.locator("#health")).to_have_text("Healthy")
            page.goto("about:blank")


def test_a_narrow_token_is_told_what_it_cannot_see(visit, tmp_path):
    with secure_cloud(tmp_path, peers=1, http_port=0) as cloud:
        cloud.operator.publisher("busy").publish("[] <urn:v> 1 .", "turtle").wait()
        page = visit(cloud.url, expected=[401, 403])
        page.click("#token-cancel")
        page.fill("#query-text", "ASK { draft }")
        page.click("#token-change")
        page.fill("#token", cloud.token("read", holder="viewer"))
        with page.expect_navigation():
            page.press("#token", "Enter")
        expect(page.locator("#caller")).to_have_text("Signed in as viewer (read)")
        expect(page.locator("#unseen")).to_contain_text(re.compile("others' sources.*live tails"))
        for card in "#publications", "#notifications", "#source-table":
            expect(page.locator(card)).to_contain_text("cannot see")
        expect(page.locator("#query-text")).to_have_value("ASK { draft }")
        page.goto("about:blank")
