"""Resolves relative IRIs as RFC 3986, section 5.2 says, whatever the scheme."""

import re

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*+:")
_FORBIDDEN = re.compile(r'[\x00-\x20<>"{}|^`\\]')
_COMPONENTS = re.compile(r"(//[^/?#]*)?([^?#]*)(\?[^#]*)?(#.*)?", re.DOTALL)


def resolve(reference: str, base: str | None) -> str | None:
    """The absolute IRI; None if the reference is malformed, or is relative and has no base."""
    if _FORBIDDEN.search(reference):
        return None
    if _SCHEME.match(reference):
        return reference
    scheme = _SCHEME.match(base or "")
    if not base or not scheme:
        return None
    base_authority, base_path, base_query, _ = _split(base[scheme.end() :])
    authority, path, query, fragment = _split(reference)
    if not authority:
        authority = base_authority
        if not path:
            return scheme[0] + authority + base_path + (query or base_query) + fragment
        if path[0] != "/":
            folder = base_path[: base_path.rfind("/") + 1]
            path = (folder or ("/" if authority else "")) + path
    return scheme[0] + authority + _remove_dot_segments(path) + query + fragment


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
