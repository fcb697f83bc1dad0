"""Lists and discards dead letters. `retrying` publishes them again."""

from base64 import b64decode
from collections.abc import AsyncIterator, Mapping
from typing import Any

from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.store import Store
from eventcloud.proxies.writing import Writer
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import XSD, Term, is_iri, is_literal, literal, split_literal
from eventcloud.wire.messages.dead_letters import DEAD_LETTER, DEAD_LETTERS, NAMESPACE
from eventcloud.wire.messages.fields import fits_source
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.transactions import Remove

Letter = dict[str, Any]
"""Its `id`, and its properties by their names. A `payload` is bytes."""

_AT_ONCE = 500
_SHOWN = "time", "source", "sequence", "reason", "bridge", "topic"
_IN_ORDER = f"""PREFIX : <{NAMESPACE}> SELECT ?letter ?source {{ GRAPH {DEAD_LETTERS} {{
    ?letter a {DEAD_LETTER} ; :source ?source ; :sequence ?sequence
    OPTIONAL {{ ?letter :time ?time }}
}} }} ORDER BY ?time ?sequence"""


async def letter_pages(
    session: Session, source: str | None, limit: int | None = None
) -> AsyncIterator[list[Letter]]:
    """Those of the sources that fit the pattern, oldest first; with `limit`, only the newest."""
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InputError(f"a limit is a whole number above zero, not {limit!r}")
    store = Store(session)
    _, rows = await store.query_whole(SparqlText(_IN_ORDER, "dead letters"))
    named = {
        id_: split_literal(of)[0]
        for id_, of in rows
        if id_ and is_iri(id_) and of and is_literal(of)
    }
    ids = [id_ for id_, of in named.items() if fits_source(source or "*", of)]
    for some in runs_of(ids[-limit:] if limit else ids, _AT_ONCE):
        query = (
            f"SELECT * {{ VALUES ?s {{ {' '.join(some)} }} GRAPH {DEAD_LETTERS} {{ ?s ?p ?o }} }}"
        )
        letters: dict[Term | None, Letter] = {each: {"id": each[1:-1]} for each in some}
        for letter, predicate, term in (await store.query_whole(SparqlText(query, "dead letters")))[
            1
        ]:
            if predicate and predicate.startswith(f"<{NAMESPACE}") and term and is_literal(term):
                name = predicate[len(NAMESPACE) + 1 : -1]
                letters[letter].setdefault(name, _value(name, term))
        yield [each for each in letters.values() if "source" in each]


def _value(name: str, term: Term) -> object:
    """Anyone who may write to the graph may have put anything there."""
    text, datatype, _ = split_literal(term)
    try:
        if name == "payload":
            return b64decode(text) if datatype == f"{XSD}base64Binary" else text.encode()
        return int(text) if datatype == f"{XSD}integer" else text
    except ValueError:
        return text.encode() if name == "payload" else text


def letter_json(letter: Letter) -> dict[str, Any]:
    """The `payload` is the message, with escapes for what is not UTF-8, or else the `event`."""
    payload = letter.get("payload", b"").decode(errors="backslashreplace") or letter.get("event")
    shown = {name: letter.get(name) for name in ("id", *_SHOWN)}
    return shown | {
        "payload": payload,
        "event": letter.get("event"),
        "report": letter.get("report"),
    }


async def dead_letters(
    session: Session, source: str | None, limit: int | None
) -> list[dict[str, Any]]:
    return [
        letter_json(each) async for page in letter_pages(session, source, limit) for each in page
    ]


async def remove(session: Session, letters: list[Letter]) -> None:
    if letters:
        patterns = [(f"<{each['id']}>", None, None, DEAD_LETTERS) for each in letters]
        await Writer(session).transact(Remove(list(patterns)))


async def reword(session: Session, letters: list[Letter], reasons: Mapping[str, str]) -> None:
    """Gives letters the reasons for which they fail now."""
    changed = (each for each in letters if each.get("reason") != reasons[each["id"]])
    if rows := " ".join(f"(<{each['id']}> {literal(reasons[each['id']])})" for each in changed):
        text = f"""PREFIX : <{NAMESPACE}> WITH {DEAD_LETTERS}
            DELETE {{ ?letter :reason ?old }} INSERT {{ ?letter :reason ?new }}
            WHERE {{ VALUES (?letter ?new) {{ {rows} }} ?letter :reason ?old }}"""
        await Store(session).update(SparqlText(text, "dead letters"))


async def discard(session: Session, source: str | None) -> int:
    """Deletes those of the sources that fit the pattern, and returns how many."""
    count = 0
    async for page in letter_pages(session, source):
        await remove(session, page)
        count += len(page)
    return count
