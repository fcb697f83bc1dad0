"""Templates: Turtle or TriG with placeholders, such as {temperature}, {data.power.0} or {1}.

A template is parsed once, with a marker in the place of each placeholder. Cells are later put into
the terms that came of that, and never into the text, so no cell can be taken for syntax.
"""

import re
import secrets
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from pyoxigraph import RdfFormat

from eventcloud.errors import InputError
from eventcloud.lifting import expressions
from eventcloud.lifting.expressions import Expression
from eventcloud.limits import Limits
from eventcloud.rdf import terms
from eventcloud.rdf.faults import Fault, excerpt
from eventcloud.rdf.grammar import STRING
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.readers import ReaderOptions
from eventcloud.rdf.readers.turtle import read_turtle
from eventcloud.rdf.terms import Term

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}\n]+)\}")
_A_TRIPLE = r"[ ]*(?:[\[(][^{}:]*:|[^\s{}:]*:[^\s{}]*\s+[^\s{}]+\s+[^\s{}])"
_BARE = rf"""\{{(?!{_A_TRIPLE})[^{{}}<>"\n]*[^{{}}<>"\s][ ]*\}}"""  # else it is a graph
_EXPRESSION = re.compile(rf"\{{\{{(?!=)|\{{\{{=[^{{}}]*\}}\}}|{expressions.SYNTAX}")
_DECLARATION = re.compile(r"(?i)(?<![\w:])@?prefix\s+([^\s:]*:)\s*(<[^<>\s]*>)")
_TOKEN = re.compile(
    rf"(?P<comment>#[^\r\n]*)|(?P<string>{STRING})|(?P<iri><(?:[^<>{{}}\s]|\{{[^{{}}\n]+\}})*>)"
    rf"|(?P<name>:(?:[\w.:%-]|\\.|{_BARE})*)|(?P<bare>{_BARE})"
)
_PREFIXES = "".join(f"@prefix {name}: <{iri}> . " for name, iri in COMMON_PREFIXES.items())
_WHOLE_IRI, _UNTYPED = "cell:", "cell:untyped"


@dataclass(frozen=True)
class Slot:
    """A term that differs from record to record."""

    kind: Literal["blank", "iri", "whole iri", "literal"]
    pieces: tuple[str, ...]
    """Fixed text at the even places, and the names of placeholders between."""
    datatype: str = ""
    """Empty where the column, or the JSON value, is to show it."""
    language: str = ""


class Template:
    """A parsed template: its `terms`, each fixed or a `Slot`, and its `quads` as indexes into
    those.
    """

    def __init__(self, text: str, name: str, base: str | None, limits: Limits) -> None:
        self.name = name
        self.text = text
        self._names: list[str] = []
        self._sources: dict[str, str] = {}
        self._marker = f"m{secrets.token_hex(8)}"
        try:
            marked = _PREFIXES + "\n" + _TOKEN.sub(self._marked, _EXPRESSION.sub(self._named, text))
            parsed = read_turtle(iter([marked]), RdfFormat.TRIG, ReaderOptions(base, limits))
            quads = list(dict.fromkeys(parsed))
            places = {term: at for at, term in enumerate(dict.fromkeys(chain(*quads)))}
            self.terms = [self._term(term, place) for term, place in places.items()]
        except Fault as fault:
            cause = "".join(
                self.shown(piece) if place % 2 else piece
                for place, piece in enumerate(self._pieces(fault.cause))
            )
            raise Fault(cause, fault.kind, max(fault.line - 1, 0)).in_document(name) from None
        self.quads = [(places[s], places[p], places[o], places[g]) for s, p, o, g in quads]
        """Each term as its place in `terms`."""
        prologue = " ".join(f"PREFIX {name} {iri}" for name, iri in _DECLARATION.findall(text))
        try:
            self.expressions = {
                each: Expression(self._sources[each], prologue, base, limits)
                for each in self._names
                if each in self._sources
            }
            """By the names that stand for them in the slots."""
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
        inputs = (each for one in self.expressions.values() for each, _ in one.inputs)
        names = (each for each in self._names if each not in self._sources)
        self.placeholders = list(dict.fromkeys([*names, *inputs]))
        if not quads or not self._names:
            raise InputError(
                f"{name}: a template needs a triple with a placeholder, such as {{1}} for the "
                "first column or {temperature} for the column or the field of that name"
            )

    def shown(self, name: str) -> str:
        """A placeholder as it was written."""
        return f"{{={excerpt(self._sources[name])}}}" if name in self._sources else f"{{{name}}}"

    def _named(self, expression: re.Match[str]) -> str:
        """Puts a placeholder in its place, as its quotes and braces would confuse the tokens."""
        if expression[1] is None:
            return expression[0]
        self._sources[name := f"={self._marker}x{len(self._sources)}"] = expression[1]
        return f"{{{name}}}"

    def _marked(self, token: re.Match[str]) -> str:
        if token.lastgroup == "comment":
            return token[0]
        text = _PLACEHOLDER.sub(self._mark, token[0])
        if token.lastgroup == "bare":
            is_typed = token.string.startswith(("^^", "@"), token.end())
            return f'"{text}"' if is_typed else f'"{text}"^^<{_UNTYPED}>'
        if token.lastgroup == "iri" and _PLACEHOLDER.fullmatch(token[0][1:-1]):
            return f"<{_WHOLE_IRI}{text[1:]}"
        return text

    def _mark(self, placeholder: re.Match[str]) -> str:
        if not placeholder[1]:
            return placeholder[0][0]
        if (name := placeholder[1].strip()) not in self._names:
            self._names.append(name)
        return f"{self._marker}{self._names.index(name)}m"

    def _pieces(self, text: str) -> tuple[str, ...]:
        pieces = re.split(rf"{self._marker}(\d+)m", text)
        pieces[1::2] = [self._names[int(number)] for number in pieces[1::2]]
        return tuple(pieces)

    def _term(self, term: Term, place: int) -> Term | Slot:
        if terms.is_blank(term):
            if self._marker in term:
                raise Fault("a blank node's label takes no placeholder: each event has its own")
            return Slot("blank", (str(place),))
        if self._marker not in term:
            return term
        if terms.is_iri(term):
            if term.startswith(f"<{_WHOLE_IRI}{self._marker}"):
                return Slot("whole iri", self._pieces(term[1:-1].removeprefix(_WHOLE_IRI)))
            if self._marker in term.partition(":")[0]:
                raise Fault(f"the scheme of {term} cannot be a placeholder")
            return Slot("iri", self._pieces(term))
        lexical, datatype, language = terms.split_literal(term)
        if self._marker in datatype:
            raise Fault(f"the datatype <{datatype}> cannot hold a placeholder")
        return Slot("literal", self._pieces(lexical), datatype.removeprefix(_UNTYPED), language)
