"""The SPARQL 1.1 result formats. Writers yield text as they go, with every term as written.

CSV and TSV are opened in spreadsheets, which run a cell such as =1+1 as a formula. Unless the
caller asks for exact output, such text gets an apostrophe in front in CSV. In TSV its first
character is escaped, which leaves it the same term to a program that reads the format.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, cast

from eventcloud.errors import UnsupportedError
from eventcloud.rdf import terms
from eventcloud.rdf.grammar import LANGUAGE_TAG, NOT_IN_XML
from eventcloud.rdf.writing import write_triples, xml_attribute, xml_text
from eventcloud.sparql.steps import Row
from eventcloud.sparql.syntax.iris import resolve

MEDIA_TYPES = {
    "json": "application/sparql-results+json",
    "xml": "application/sparql-results+xml",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
}

_RUN_CHARACTERS = 200_000
_XML_START = '<?xml version="1.0"?>\n<sparql xmlns="http://www.w3.org/2005/sparql-results#">\n'
_CSV_SPECIAL = re.compile(r'[",\r\n]')
_CSV_SPECIAL_TO_SPREADSHEETS = re.compile(r'[",\r\n;\t]')  # some also split at the last two
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_SIGNED_NUMBER = re.compile(r"[+-](?:(?:[0-9]++\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|INF)")
_BARE_NUMBER = re.compile(
    rf'"([+-]?[0-9]+)"\^\^<{re.escape(terms.XSD)}integer>'
    rf'|"([+-]?[0-9]*\.[0-9]+)"\^\^<{re.escape(terms.XSD)}decimal>'
    rf'|"([+-]?(?:[0-9]++\.?[0-9]*|\.[0-9]+)[eE][+-]?[0-9]+)"\^\^<{re.escape(terms.XSD)}double>'
)
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def write_results(
    form: str, format: str, variables: Sequence[str], rows: Iterable[Row], exact: bool
) -> Iterator[str]:
    """The result of a SELECT, an ASK or, in a format of RDF, a CONSTRUCT or a DESCRIBE."""
    if form == "SELECT":
        return write_select(format, variables, rows, exact=exact)
    if form == "ASK":
        return write_ask(format, bool(list(rows)))
    return write_triples(format, cast(Iterable[terms.Triple], rows))


def write_select(
    format: str, variables: Sequence[str], rows: Iterable[Row], *, exact: bool = False
) -> Iterator[str]:
    """A SELECT's result in json, xml, csv or tsv. `exact` turns off the guard against formulas."""
    _check_format(format)
    if format == "csv":
        lines = _lines(rows, [partial(_term_csv, exact=exact)] * len(variables), ",")
        return chain([",".join(variables) + "\r\n"], ("\r\n".join(run) + "\r\n" for run in lines))
    if format == "tsv":
        lines = _lines(rows, [partial(_term_tsv, exact=exact)] * len(variables), "\t")
        head = "\t".join(f"?{name}" for name in variables)
        return chain([head + "\n"], ("\n".join(run) + "\n" for run in lines))
    return (_write_json if format == "json" else _write_xml)(variables, rows)


def _lines(
    rows: Iterable[Row], writers: Sequence[Callable[[Any], str]], separator: str
) -> Iterator[list[str]]:
    """Runs of rows as text, with a writer for each column. It writes each term of a run once."""
    remaining, length = iter(rows), 1
    while run := list(islice(remaining, length)):
        columns = []
        for write, column in zip(writers, zip(*run, strict=True), strict=True):
            written = {term: write(term) for term in dict.fromkeys(column)}
            columns.append(map(written.__getitem__, column))
        lines = (
            list(map(separator.join, zip(*columns, strict=True))) if columns else [""] * len(run)
        )
        yield lines
        length = max(
            1, min(8 * length, len(run) * _RUN_CHARACTERS // (len(run) + sum(map(len, lines))))
        )


def write_ask(format: str, value: bool) -> Iterator[str]:
    """An ASK's result. CSV and TSV define no form for it, so there it is one word on a line."""
    _check_format(format)
    word = "true" if value else "false"
    documents = {
        "json": f'{{"head":{{}},"boolean":{word}}}\n',
        "xml": f"{_XML_START}<head/>\n<boolean>{word}</boolean>\n</sparql>\n",
        "csv": f"{word}\r\n",
        "tsv": f"{word}\n",
    }
    return iter([documents[format]])


def binding_json(variables: Sequence[str], row: Row) -> dict[str, dict[str, str]]:
    """One solution, as the JSON results format has it."""
    return {name: _term_json(term) for name, term in zip(variables, row, strict=True) if term}


def read_json(document: bytes | str) -> tuple[list[str], list[dict[str, terms.Term]]]:
    """The variables and solutions of a SELECT's result. Raises `ValueError` if it is not one."""
    try:
        result = json.loads(document)
        solutions = [
            {name: _read_term(term) for name, term in solution.items()}
            for solution in result["results"]["bindings"]
        ]
        return list(result["head"].get("vars", ())), solutions
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"the answer is not in the SPARQL JSON results format ({error})") from None


def _read_term(term: dict[str, Any]) -> terms.Term:
    kind, value = term["type"], term["value"]
    if kind not in ("uri", "bnode", "literal", "typed-literal"):
        raise ValueError(f"terms of the type {kind!r} are not supported")
    value.encode()  # refuses what is not a string, and lone surrogates
    if kind == "uri":
        return terms.iri(_checked_iri(value))
    if kind == "bnode":
        return terms.blank(value)
    language = term.get("xml:lang", "")
    if language != "" and not LANGUAGE_TAG.fullmatch(language):
        raise ValueError(f"{language!r} is not a language tag")
    return terms.literal(value, _checked_iri(term.get("datatype", terms.XSD_STRING)), language)


def _checked_iri(text: str) -> str:
    if resolve(text, None) is None:
        raise ValueError(f"{text[:60]!r} is not an absolute IRI")
    return text


def _check_format(format: str) -> None:
    if format not in MEDIA_TYPES:
        raise UnsupportedError(f"{format!r} is not a result format; use {', '.join(MEDIA_TYPES)}")


def _term_json(term: terms.Term) -> dict[str, str]:
    if terms.is_iri(term):
        return {"type": "uri", "value": term[1:-1]}
    if terms.is_blank(term):
        return {"type": "bnode", "value": term[2:]}
    lexical, datatype, language = terms.split_literal(term)
    if language:
        return {"type": "literal", "value": lexical, "xml:lang": language}
    if datatype == terms.XSD_STRING:
        return {"type": "literal", "value": lexical}
    return {"type": "literal", "value": lexical, "datatype": datatype}


def _write_json(variables: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    yield f'{{"head":{{"vars":{_encode_json(list(variables))}}},"results":{{"bindings":['
    writers = [partial(_member_json, f",{_encode_json(name)}:") for name in variables]
    for place, run in enumerate(_lines(rows, writers, "")):
        yield (",\n{" if place else "\n{") + "},\n{".join([line[1:] for line in run]) + "}"
    yield "\n]}}\n"


def _member_json(start: str, term: terms.Term | None) -> str:
    """As `_term_json`, but several times faster for a term with nothing to escape."""
    if not term:
        return ""
    if "\\" not in term and term.isprintable():
        if '"' not in term:
            if term[0] == "<":
                return f'{start}{{"type":"uri","value":"{term[1:-1]}"}}'
            return f'{start}{{"type":"bnode","value":"{term[2:]}"}}'
        if term.count('"') == 2 and term[0] == '"' and term[-1] == ">":
            text, _, datatype = term[1:-1].partition('"')
            return f'{start}{{"type":"literal","value":"{text}","datatype":"{datatype[3:]}"}}'
    return start + _encode_json(_term_json(term))


def _write_xml(variables: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    head = "".join(f'<variable name="{name}"/>' for name in variables)
    yield f"{_XML_START}<head>{head}</head>\n<results>\n"
    for run in _lines(rows, [partial(_binding_xml, name) for name in variables], ""):
        yield "".join([f"<result>{line}</result>\n" for line in run])
    yield "</results>\n</sparql>\n"


def _binding_xml(name: str, term: terms.Term | None) -> str:
    return f'<binding name="{name}">{_term_xml(**_term_json(term))}</binding>' if term else ""


def _term_xml(type: str, value: str, **attributes: str) -> str:
    if forbidden := NOT_IN_XML.search(value):
        raise UnsupportedError(
            f"XML cannot hold the character U+{ord(forbidden[0]):04X} in this result; use JSON"
        )
    extra = "".join(f" {name}={xml_attribute(text)}" for name, text in attributes.items())
    return f"<{type}{extra}>{xml_text(value)}</{type}>"


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _SIGNED_NUMBER.fullmatch(text)


def _term_csv(term: terms.Term | None, exact: bool) -> str:
    if term is None or terms.is_blank(term):
        return term or ""
    text = term[1:-1] if terms.is_iri(term) else terms.split_literal(term)[0]
    if not exact and _is_formula(text):
        text = f"'{text}"
    special = _CSV_SPECIAL if exact else _CSV_SPECIAL_TO_SPREADSHEETS
    return '"' + text.replace('"', '""') + '"' if special.search(text) else text


def _term_tsv(term: terms.Term | None, exact: bool) -> str:
    if term is None or term[0] != '"':
        return term or ""
    if number := _BARE_NUMBER.fullmatch(term):
        return "".join(number.groups(""))
    if exact or not _is_formula(term[1 : term.rindex('"')]):
        return term
    return f'"\\u{ord(term[1]):04X}{term[2:]}'
