"""Lifting for programs: making events of a table's rows, or of JSON, by filling in a template."""

import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from eventcloud.errors import InputError
from eventcloud.lifting.envelope import Envelope, now_ms
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.inputs import open_lifted, quads_of
from eventcloud.lifting.messages import MessageLifter
from eventcloud.lifting.options import lift_options
from eventcloud.lifting.templates import Template
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.proxies.connection.arguments import check_type
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.setup.documents import StoredDocuments, compiled_template
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import faults_in
from eventcloud.rdf.terms import Quad, Term
from eventcloud.rdf.writing import nquads

TemplateLike: TypeAlias = str | os.PathLike[str]
"""A `Path`; or text, which has a placeholder; or else the name of one that the cloud stores."""


def local_template(template: TemplateLike, base: str | None) -> Template | None:
    """None for a stored one's name."""
    check_type("template", template, str | os.PathLike, "text, a Path, or a stored one's name")
    if isinstance(template, str):
        return (
            compiled_template(template, "the template", base, DEFAULT_LIMITS)
            if "{" in template
            else None
        )
    with faults_in(path := os.fspath(template)):
        chunks, limit = decoding.chunks_of_file(path), DEFAULT_LIMITS.query_bytes
        return compiled_template(
            decoding.whole_text(chunks, limit, "query_bytes"), path, base, DEFAULT_LIMITS
        )


def offline_lifting(
    template: TemplateLike, base: str | None, options: Mapping[str, object]
) -> Lifting:
    """With no cloud, any text is a template's own."""
    compiled = local_template(template, base)
    compiled = compiled or compiled_template(str(template), "the template", base, DEFAULT_LIMITS)
    return lifting_of(compiled, options)


def lifting_of(template: Template, options: Mapping[str, object]) -> Lifting:
    """`per_file` may be among the options."""
    rest = dict(options)
    per_file = rest.pop("per_file", None)
    return Lifting(template, lift_options(rest), None if per_file is None else str(per_file))


async def lifting_in(
    session: Session, template: TemplateLike, base: str | None, options: Mapping[str, object]
) -> Lifting:
    stored = session.shared(StoredDocuments)
    return lifting_of(
        local_template(template, base) or await stored.template(str(template), base), options
    )


def lifted_reader(
    data: object, lifting: Lifting, graph: Term | None, limits: Limits
) -> Callable[[], Iterable[Quad]]:
    """As `reader_of`, for a table or JSON: as text, bytes, a `Path`, or what `json.dumps` takes."""
    scope = secrets.token_hex(16)
    if isinstance(data, os.PathLike):
        lifted = open_lifted(os.fspath(data), lifting, limits)
        return lambda: quads_of(lifted, scope, graph)
    data = data.read() if hasattr(data, "read") else data
    if not isinstance(data, str | bytes):
        try:
            data = json.dumps(data)
        except (TypeError, ValueError) as error:
            raise InputError(f"a template reads text, a Path, or JSON's values: {error}") from None
    payload = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    lifter, envelope = (
        MessageLifter(lifting, limits, "text"),
        Envelope(lifting.options.topic, now_ms()),
    )
    return lambda: lifter.whole(payload, envelope, scope, graph, None)


def lift(
    table: str | os.PathLike[str],
    template: TemplateLike,
    *,
    base: str | None = None,
    **options: object,
) -> Iterator[str]:
    """Checks a file of CSV, TSV or JSON, and then gives each event as N-Quads, ready to publish.

    The template is text, or a `Path`. The options are those of `eventcloud publish --template`:
    format, each, topic, per_file, separator, header, skip_lines, unit_rows, totals, encoding,
    decimal, time_format, missing and encode_iris.
    """
    lifted = open_lifted(os.fspath(table), offline_lifting(template, base, options), DEFAULT_LIMITS)
    for _ in lifted.events("any", None):
        pass
    return map(nquads, lifted.events(secrets.token_hex(16), None))
