"""Values that a template computes, with a SPARQL expression, as in {= {celsius} * 1.8 + 32}."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from eventcloud.errors import InputError, QueryError
from eventcloud.lifting.cells import MISSING, numbers
from eventcloud.limits import Limits
from eventcloud.rdf import terms
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.grammar import STRING
from eventcloud.rdf.prefixes import show_term
from eventcloud.rdf.terms import Term
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.expressions.analysis import is_volatile
from eventcloud.sparql.expressions.compiler import compile_binding
from eventcloud.sparql.inputs import QueryInputs, Runtime
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.steps import Row

SYNTAX = rf"\{{=((?:{STRING}|\{{[^{{}}\n]+\}}|[^{{}}\"'])*+)\}}"

_INPUT = re.compile(
    r"""(?P<quote>["']?)\{(?P<name>[^{}\n]+)\}(?P=quote)(?:\^\^(?P<type><[^<>\s]*>|[\w-]*:\w+))?"""
    rf"|{STRING}|<[^<>\s{{}}]*>|[?$](?P<variable>\w+)"
)


class Computed(str):
    """A computed value as a cell: the text of a literal or of an IRI."""

    term: Term


class Expression:
    """One expression, whose `inputs` are placeholders, each with its datatype or with ""."""

    def __init__(self, text: str, prologue: str, base: str | None, limits: Limits) -> None:
        self.text = f"{{={excerpt(text)}}}"
        self.inputs: list[tuple[str, str]] = []
        self._prologue, self._base, self._limits = prologue, base, limits
        self._tree = self._parse(_INPUT.sub(self._as_variable, text))
        self._compiled: Callable[[Row], Term | None] | None = self._compile()
        if is_volatile(self._tree):  # NOW() is fixed when it is compiled
            self._compiled = None

    def value(self, inputs: Sequence[Term | None]) -> str:
        """Empty if it fails for want of an input."""
        try:
            term = (self._compiled or self._compile())(tuple(inputs))
        except QueryError as error:
            raise InputError(f"{self.text}: {error}") from None
        if term is None or terms.is_blank(term):
            texts = [_text_of(each) for each in inputs if each and each[-1] == '"']
            if None in inputs or any(each.strip().lower() in MISSING for each in texts):
                return ""
            given = " and ".join(excerpt(show_term(each)) for each in inputs) or "it"
            advice = '; read text as a number with "{name}"^^xsd:decimal' * any(map(numbers, texts))
            raise InputError(f"{self.text} cannot be computed from {given}{advice}")
        cell = Computed(_text_of(term))
        cell.term = term
        return cell

    def _as_variable(self, token: re.Match[str]) -> str:
        if not (name := token["name"] or token["variable"]):
            return token[0]
        datatype = terms.XSD_STRING if token["quote"] else ""
        entry = name.strip(), str(self._parse(token["type"]))[1:-1] if token["type"] else datatype
        if entry not in self.inputs:
            self.inputs.append(entry)
        return f"?v{self.inputs.index(entry)} "

    def _parse(self, text: str) -> Any:
        query = f"{self._prologue} SELECT (({text}\n) AS ?result) {{}}"
        try:
            select = parse_query(query, name="", base=self._base, limits=self._limits).select
        except InputError as error:
            raise type(error)(f"{self.text}: {str(error).partition(': ')[2]}") from None
        if len(select.bindings) != 1 or select.aggregates:
            raise InputError(f"{self.text} must be one expression, without aggregates")
        return select.bindings[0].expression

    def _compile(self) -> Callable[[Row], Term | None]:
        runtime = Runtime(QueryInputs(limits=self._limits), Budget(self._limits))
        slots = {f"?v{place}": place for place in range(len(self.inputs))}
        return compile_binding(self._tree, slots, runtime)


def _text_of(term: Term) -> str:
    return terms.split_literal(term)[0] if terms.is_literal(term) else term[1:-1]
