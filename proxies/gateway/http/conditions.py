"""Entity tags for graphs, and the conditions that requests put on them (RFC 9110, section 13).

A tag is the graph's version and the format that it was sent in, such as "7-turtle". A write's
condition goes by the version alone, so it may send another format than it read.
"""

import re

from starlette.datastructures import Headers

from eventcloud.errors import InputError
from eventcloud.rdf.terms import DEFAULT_GRAPH, Term
from eventcloud.wire.messages.transactions import Precondition

_TAG = r'(W/)?"([^"]*)"'
_TAGS = re.compile(rf"[ \t,]*(?:{_TAG}[ \t]*(?:,[ \t,]*|$))+")
_OURS = re.compile(r"([0-9]{1,18})(?:-.*)?")


def tag_of(version: int, format: str) -> str:
    return f'"{version}-{format}"'


def condition_of(headers: Headers, graph: Term) -> Precondition | None:
    """What `If-Match` and `If-None-Match` ask of a graph that is to be written."""
    wanted, unwanted = _value(headers, "if-match"), _value(headers, "if-none-match")
    if wanted is None and unwanted is None:
        return None
    versions = None if wanted in (None, "*") else _versions(wanted, with_weak=False)
    other_than = [] if unwanted in (None, "*") else _versions(unwanted, with_weak=True)
    if unwanted == "*" and (wanted == "*" or graph == DEFAULT_GRAPH):  # which always exists
        return Precondition(graph, [])
    has_quads = False if unwanted == "*" else True if wanted == "*" else None
    return Precondition(graph, versions, other_than, None if graph == DEFAULT_GRAPH else has_quads)


def status_of_read(headers: Headers, tag: str) -> int:
    """For a graph that exists, and would be sent with that tag: 200, 304 or 412."""
    wanted, unwanted = _value(headers, "if-match"), _value(headers, "if-none-match")
    if wanted not in (None, "*") and ("", tag[1:-1]) not in re.findall(_TAG, wanted or ""):
        return 412
    is_known = unwanted == "*" or any(t == tag[1:-1] for _, t in re.findall(_TAG, unwanted or ""))
    return 304 if is_known else 200


def _value(headers: Headers, name: str) -> str | None:
    if name not in headers:
        return None
    value = ", ".join(headers.getlist(name)).strip()
    if value != "*" and not _TAGS.fullmatch(value):
        raise InputError(f'{name.title()} takes * or an ETag with its quotes, such as "7-turtle"')
    return value


def _versions(tags: str | None, *, with_weak: bool) -> list[int]:
    ours = (_OURS.fullmatch(t) for weak, t in re.findall(_TAG, tags or "") if with_weak or not weak)
    return [int(found[1]) for found in ours if found]
