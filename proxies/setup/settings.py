"""The settings as people write them, on the command line and in a file."""

from typing import Any

from eventcloud.durations import parse_duration, show_duration
from eventcloud.errors import InputError
from eventcloud.sizes import parse_size, show_size

MEANINGS = {
    "replicas": "copies of each zone",
    "rebuild_after_s": "how long a peer may be down before it is replaced",
    "history_s": "how far back --since can replay",
    "mailbox_s": "how long notifications wait for their reader",
    "mailbox_bytes": "the most that one subscription may hold",
    "lease_s": "how long an unnamed subscription outlives its client",
    "publication_bytes": "the largest publication",
    "term_bytes": "the largest term",
    "query_bytes": "the longest query text",
    "nesting_depth": "the deepest nesting in a file or a query",
    "query_time_s": "how long a query may run",
    "query_memory_bytes": "a query's working memory",
}


def parse_setting(name: str, value: str) -> tuple[str, float]:
    """A setting's proper name, and its number."""
    name = name.replace("-", "_")
    name = f"{name}_s" if f"{name}_s" in MEANINGS else name
    if name not in MEANINGS:
        raise InputError(f"there is no setting {name!r}; `eventcloud settings` lists them")
    if name.endswith("_s"):
        return name, parse_duration(value)
    if name.endswith("_bytes"):
        return name, parse_size(value)
    if not value.isdecimal() or len(value) > 9:
        raise InputError(f"{name} must be a small whole number, not {value!r}")
    return name, int(value)


def show_setting(name: str, value: Any) -> str:
    if name.endswith("_s"):
        return show_duration(value)
    return show_size(value) if name.endswith("_bytes") else str(value)


def exactly(name: str, value: float) -> str | float:
    """As a file has it: in words, unless those would round it."""
    shown = show_setting(name, value)
    return shown if not shown.isdigit() and parse_setting(name, shown)[1] == value else value
