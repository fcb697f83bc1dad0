"""The grammar of the prologue, of variables and of RDF terms. Literals keep their written form."""

import re
from itertools import count
from sys import intern

from eventcloud.errors import UnsupportedError
from eventcloud.limits import Limits
from eventcloud.rdf.grammar import ESCAPED
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import XSD, Term, literal
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.expressions.values import FALSE, TRUE
from eventcloud.sparql.syntax.iris import resolve
from eventcloud.sparql.syntax.tokens import Tokens

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?\.?[0-9]")


class TermParser(Tokens):
    """Parses the prologue, variables, IRIs and literals.

    Terms and variables are interned, so that thousands of similar plans share their strings.
    """

    def __init__(self, text: str, name: str, base: str | None, limits: Limits) -> None:
        super().__init__(text, name, limits)
        self.base = base
        self.prefixes: dict[str, str] = {}
        """Those declared, and the common ones that were used."""
        self.last_use: dict[Variable, int] = {}
        self.fresh_numbers = count(1)

    def prologue(self) -> None:
        while self.key in ("BASE", "PREFIX"):
            if self.advance().upper() == "BASE":
                self.base = self._iri_reference()
            else:
                prefix, colon, local = self.token.partition(":")
                if not colon or local or not self.at_iri():
                    self.unexpected("a prefix such as 'ex:'")
                self.advance()
                self.prefixes[prefix] = self._iri_reference()

    def at_variable(self) -> bool:
        return len(self.token) > 1 and self.token[0] in "?$"

    def variable(self) -> Variable:
        if not self.at_variable():
            self.unexpected("a variable")
        variable = intern("?" + self.advance()[1:])
        self.last_use[variable] = self.at
        return variable

    def at_iri(self) -> bool:
        token = self.token
        if token[:1] == "<":
            return token[-1] == ">"
        return ":" in token and token[0] not in "\"'_"

    def iri(self) -> Term:
        if not self.at_iri():
            self.unexpected("an IRI")
        if self.token[0] == "<":
            return intern(f"<{self._iri_reference()}>")
        prefix, _, local = self.token.partition(":")
        if prefix not in self.prefixes:
            if prefix not in COMMON_PREFIXES:
                self.fail(f"the prefix '{prefix}:' is not declared")
            self.prefixes[prefix] = COMMON_PREFIXES[prefix]
        self.advance()
        return intern("<" + self.prefixes[prefix] + local.replace("\\", "") + ">")

    def variable_or_iri(self) -> Variable | Term:
        return self.variable() if self.at_variable() else self.iri()

    def constant(self, wanted: str) -> Term:
        """An IRI or a literal."""
        if self.at_iri():
            return self.iri()
        if _NUMBER.match(self.token):
            kind = "double" if "E" in self.key else "decimal" if "." in self.key else "integer"
            return f'"{self.advance()}"^^<{XSD}{kind}>'
        if self.key in ("TRUE", "FALSE"):
            return TRUE if self.advance().upper() == "TRUE" else FALSE
        lexical = self.string(wanted)
        if self.token[:1] == "@":
            if "--" in self.token:
                self.fail("RDF 1.2 base directions are not supported", error=UnsupportedError)
            return literal(lexical, language=self.advance()[1:])
        return literal(lexical, self.iri()[1:-1]) if self.accept("^^") else literal(lexical)

    def string(self, wanted: str) -> str:
        token = self.token
        if token[:1] not in ("'", '"'):
            self.unexpected(wanted)
        quotes = 3 if token.startswith(token[0] * 3) else 1
        content = _ESCAPE.sub(self._unescape, token[quotes:-quotes])
        self.advance()
        return content

    def _unescape(self, match: re.Match[str]) -> str:
        if match[1] not in ESCAPED:
            self.fail(f"'\\{match[1]}' is not an escape; a backslash is written '\\\\'")
        return ESCAPED[match[1]]

    def _iri_reference(self) -> str:
        if self.token[:1] != "<" or not self.at_iri():
            self.unexpected("an IRI in angle brackets")
        resolved = resolve(self.token[1:-1], self.base)
        if resolved is None:
            self.fail(f"{self.token[:60]} is a relative IRI, and no BASE is declared")
        self.advance()
        return resolved
