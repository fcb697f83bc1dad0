"""Headless Chromium, as found on the PATH."""

import shutil

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


def launch_chromium(playwright):
    """Playwright itself turns off its background networking, updates and sync."""
    return playwright.chromium.launch(
        executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
    )
