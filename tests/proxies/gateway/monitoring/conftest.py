import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.processes import PATIENCE_S
from tests.proxies.gateway.browser import launch_chromium

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="module")
def context():
    with sync_playwright() as playwright:
        # The test's own cloud has a CA that Chromium does not know.
        yield launch_chromium(playwright).new_context(ignore_https_errors=True)


@pytest.fixture
def visit(context):
    """Fails on script errors, alerts, other origins, and any HTTP error that is not expected."""
    page, faults = context.new_page(), []

    def visit(url, expected=()):
        def record(message):
            is_expected = any(
                f"status of {s}" in message.text or f"net::{s}" in message.text for s in expected
            )
            if message.type == "error" and not is_expected:
                faults.append(message.text)

        page.on("console", record)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda made: f"{url}/" in made.url or faults.append(made.url))
        page.goto(url)
        return page

    yield visit
    planted = page.locator("#planted, main img, main a").count()
    page.close()
    assert (faults, planted) == ([], 0)
