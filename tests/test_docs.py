"""The manual's examples run, its links lead somewhere, and the code that it names exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "docs/README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]
SOURCE_PATH = re.compile(
    r"(?<![\w./$-])(?:eventcloud|peers|proxies|simulations|tests|deploy|docs|\.ci)/[\w./-]*"
)
USERS_OWN = {"eventcloud/cloud", "eventcloud/config.toml", "deploy/kubernetes/keys"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links_of(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code):
    assert "assert" in code
    exec(code, {})


@each_page
def test_links_lead_to_pages_and_headings(page):
    for target, anchor in links_of(page):
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


@each_page
def test_source_paths_exist(page):
    paths = {path.rstrip(".") for path in SOURCE_PATH.findall(page.read_text())} - USERS_OWN
    assert {path for path in paths if not (ROOT / path).exists()} == set()


def test_names_are_defined_in_the_files_that_the_manual_gives():
    text = " ".join(page.read_text() for page in MANUAL)
    places = re.findall(r"`([\w.]+)`\s+in\s+`(\w+/[\w/]+\.py)`", text)
    assert places
    for name, path in places:
        source = (ROOT / path).read_text()
        for part in name.split("."):
            assert re.search(rf"(def|class) {part}\b|^{part}\b", source, re.MULTILINE), (name, path)


def test_the_index_lists_every_page():
    assert set(MANUAL) - {target for target, _ in links_of(INDEX)} == {INDEX}
