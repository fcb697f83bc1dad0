"""IRIs as text: resolving relative ones as RFC 3986 says, and percent-encoding invalid ones."""

import re
from urllib.parse import quote

SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*+:")

_COMPONENTS = re.compile(rf"({SCHEME.pattern})?(//[^/?#]*)?([^?#]*)(\?[^#]*)?(#.*)?", re.DOTALL)
_PLAIN_PATH = re.compile(r"[\w-][\w/-]*+")
_PLAIN_FOLDER = re.compile(r"https?://[\w.:-]++/(?:[\w-]++/)*+")
_PLANES = "".join(f"{chr(plane << 16)}-{chr(plane << 16 | 0xFFFD)}" for plane in range(1, 14))
_ALLOWED = (
    r"A-Za-z0-9._~!$&'()*+,;=:@/?%\xa0-\udfff\uf900-\ufdcf\ufdf0-\uffef"
    rf"{_PLANES}\U000e1000-\U000efffd\-"
)
_PRIVATE = r"\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd"


def resolve(reference: str, base: str | None) -> str | None:
    """The absolute IRI, whatever the scheme. None if the reference is relative and has no base."""
    if SCHEME.match(reference):
        return reference
    if base and _PLAIN_PATH.fullmatch(reference) and _PLAIN_FOLDER.fullmatch(base):
        return base + reference
    scheme, base_authority, base_path, base_query, _ = _split(base or "")
    if not scheme:
        return None
    _, authority, path, query, fragment = _split(reference)
    if not authority:
        authority = base_authority
        if not path:
            return scheme + authority + base_path + (query or base_query) + fragment
        if path[0] != "/":
            folder = base_path[: base_path.rfind("/") + 1]
            path = (folder or ("/" if authority else "")) + path
    return scheme + authority + _remove_dot_segments(path) + query + fragment


def as_base(iri: str) -> str:
    """The IRI without `.` and `..` in its path, which pyoxigraph would keep when resolving."""
    scheme, authority, path, query, fragment = _split(iri)
    if scheme or authority:
        return scheme + authority + _remove_dot_segments(path) + query + fragment
    return iri


def percent_encoded(iri: str) -> str:
    """The IRI with each character encoded that RFC 3987 forbids there. A valid one is unchanged."""
    scheme, authority, path, query, fragment = _split(iri)
    tail = _encoded(query, _PRIVATE) + fragment[:1] + _encoded(fragment[1:])
    return scheme + _encoded(authority, r"\[\]") + _encoded(path) + tail


def _encoded(text: str, also_allowed: str = "") -> str:
    # Compiled on first use, since these ranges would add milliseconds to every import.
    forbidden = rf"[^{_ALLOWED}{also_allowed}]|%(?![0-9A-Fa-f]{{2}})"
    return re.sub(forbidden, lambda found: quote(found[0], safe=""), text)


def _split(reference: str) -> tuple[str, ...]:
    match = _COMPONENTS.fullmatch(reference)
    assert match, "every component is optional"
    return match.groups("")


def _remove_dot_segments(path: str) -> str:
    root = "/" if path.startswith("/") else ""
    segments = path.removeprefix("/").split("/")
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return root + "/".join(kept)
