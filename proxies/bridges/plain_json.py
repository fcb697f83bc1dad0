"""Turns plain JSON into RDF with a JSON-LD context, and keeps its numbers as they were written.

A JSON-LD parser would round and respell them. So it sees an unguessable integer in the place of
each, which takes whatever datatype the context gives, and is swapped back afterwards.
"""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from eventcloud.errors import InputError
from eventcloud.rdf import terms
from eventcloud.rdf.terms import RDF, XSD, Quad, Term

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_NUMBER = re.compile(rf'"@version"\s*:\s*1\.1|{_STRING}|(-?[0-9][0-9.eE+-]*+)')
_STAND_IN = re.compile(r"[0-9]{15}|[0-9]\.[0-9]+E14")


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


class JsonLifter:
    """Adds the context of --json-context to each payload that has none, and reads it as JSON-LD."""

    def __init__(self, file: Path | str, read_jsonld: Callable[[str], Iterable[Quad]]) -> None:
        """The file, or the text, has a context, or a document with one. It is tried at once."""
        try:
            document = json.loads(file if isinstance(file, str) else file.read_bytes())
            if isinstance(document, dict):
                document = document.get("@context", document)
            self._context = f'"@context":{json.dumps(document)}'
            list(read_jsonld(f'{{{self._context},"@type":"urn:x-eventcloud:trial"}}'))
        except (OSError, ValueError, RecursionError) as error:
            name = "in json_context" if isinstance(file, str) else file
            raise InputError(f"cannot use the JSON-LD context {name}: {error}") from None

    def quads(self, text: str, read_jsonld: Callable[[str], Iterable[Quad]]) -> Iterator[Quad]:
        """The quads of a text for which `is_json` holds."""
        first, written = 10**14 + secrets.randbelow(8 * 10**14), dict[int, str]()

        def set_aside(token: re.Match[str]) -> str:
            if not token[1]:
                return token[0]
            written[stand_in := first + len(written)] = token[1]
            return str(stand_in)

        document = self._with_context(_NUMBER.sub(set_aside, text.strip()))
        for subject, predicate, object_, graph in read_jsonld(document):
            yield subject, predicate, _restored(object_, written), graph

    def _with_context(self, text: str) -> str:
        if text[0] == "[":
            return f'{{"@graph":{text},{self._context}}}'
        if text[0] != "{":
            return f'{{"value":{text},{self._context}}}'
        try:
            members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        except msgspec.DecodeError:
            return text  # the reader says what is wrong with it
        return text if not members or "@context" in members else f"{text[:-1]},{self._context}}}"


def _restored(term: Term, written: dict[int, str]) -> Term:
    """The term with its stand-in replaced by the number as it was written."""
    if not terms.is_literal(term) or not term.endswith(">"):
        return term
    lexical, datatype, _ = terms.split_literal(term)
    if datatype == RDF + "JSON":
        restored = _STAND_IN.sub(lambda n: written.get(round(float(n[0])), n[0]), lexical)
        return terms.literal(restored, datatype)
    if not _STAND_IN.fullmatch(lexical) or not (number := written.get(round(float(lexical)))):
        return term
    if datatype in (XSD + "integer", XSD + "decimal"):
        if "e" in number.lower():
            datatype = XSD + "double"
        elif "." in number:
            datatype = XSD + "decimal"
    return terms.literal(number, datatype)
