"""Reads and checks the contexts, the templates and the shapes in a site's file."""

import json
from contextlib import suppress

from msgspec.structs import replace

from eventcloud.errors import InputError, UnsupportedError
from eventcloud.limits import Limits
from eventcloud.proxies.setup.documents import compiled_template
from eventcloud.proxies.setup.site_file import SiteFile, at, checked, key_of, table_of
from eventcloud.rdf.readers.jsonld.remote import read_context
from eventcloud.rdf.reading import Document
from eventcloud.rdf.validation import checked_iri
from eventcloud.shacl.shapes import read_shapes
from eventcloud.wire.messages.fields import check_name
from eventcloud.wire.messages.setup import Setup, SourceShapes

_MOST_PATTERNS = 100
"""Every zone saves them with its settings."""


def read_documents(file: SiteFile, kept: Setup, limits: Limits) -> Setup:
    """The set-up with the file's, in place of any of the same names."""
    contexts, templates, shapes = dict(kept.contexts), dict(kept.templates), dict(kept.shapes)
    for url, key, value in file.entries("contexts"):
        with at(key):
            if isinstance(value, dict):
                raise InputError('give "@FILE" or JSON text, under a URL in quotes')
            checked_iri(url)
            contexts[url] = file.text(value, key)
    documents = {}
    for url, text in contexts.items():
        with at(key := key_of("contexts", url)):
            documents[url] = read_context(iter([text.encode()]), key, limits)
    for url, key, _ in file.entries("contexts"):
        with at(key), suppress(UnsupportedError):  # it may include one that is to be fetched
            trial = json.dumps({"@context": url})
            Document.from_bytes(trial, name=key, format="jsonld", contexts=documents).check()
    for name, key, value in file.entries("templates"):
        with at(key):
            if "{" in check_name(name, "template"):
                raise InputError("a template's name has no braces")
            templates[name] = file.text(value, key)
            compiled_template(templates[name], key, None, limits)
    for name, key, value in file.entries("shapes"):
        shapes[name] = _read_shapes(file, key, table_of(value, key, ["shapes", "sources"]))
    with at("shapes"):
        if len({pattern for each in shapes.values() for pattern in each.sources}) > _MOST_PATTERNS:
            raise InputError(f"they name over {_MOST_PATTERNS} sources; use patterns with *")
    return replace(kept, contexts=contexts, templates=templates, shapes=shapes)


def _read_shapes(file: SiteFile, key: str, table: dict[str, object]) -> SourceShapes:
    with at(key):
        if not table.get("shapes") or not table.get("sources"):
            raise InputError('it needs `shapes`, and `sources` such as "parking/*"')
    with at(f"{key}.sources"):
        given: str | list[str] = checked(table["sources"], str | list[str])
        patterns = [
            check_name(each, "source") for each in ([given] if isinstance(given, str) else given)
        ]
        for pattern in patterns:
            refuse_mqtt_wildcards(pattern)
    with at(where := f"{key}.shapes"):
        read_shapes(text := file.text(table["shapes"], where), where)
    return SourceShapes(text, tuple(patterns))


def refuse_mqtt_wildcards(pattern: str) -> None:
    if {"+", "#"} & set(pattern.split("/")):
        raise InputError(f"{pattern!r} is spelled as in MQTT; here * stands for any text")
