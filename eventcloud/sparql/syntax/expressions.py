"""The grammar of expressions. Only brackets recurse: a chain of operators is read in a loop."""

from abc import ABC, abstractmethod

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.terms import iri
from eventcloud.sparql.expressions import analysis, buckets
from eventcloud.sparql.expressions.aggregates import SET_FUNCTIONS
from eventcloud.sparql.expressions.functions import FUNCTIONS
from eventcloud.sparql.syntax.tree import Aggregate, Exists, Group
from eventcloud.sparql.syntax.triples import TriplesParser

_COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")
_ARITIES = {
    "IF": range(3, 4),
    "COALESCE": range(2**31),
    **{name: function.arity for name, function in FUNCTIONS.items()},
}
_BUILT_IN = {"BOUND", "EXISTS", "NOT", *SET_FUNCTIONS, *filter(str.isidentifier, _ARITIES)}


class ExpressionParser(TriplesParser, ABC):
    """Adds expressions, function calls and aggregates to the parser."""

    aggregates: list[Aggregate] | None = None
    """Collects the aggregates that are read; None where they are not allowed."""

    @abstractmethod
    def group(self) -> Group: ...

    def at_constraint(self) -> bool:
        return self.token == "(" or self.key in _BUILT_IN or self.at_iri()

    def constraint(self) -> analysis.Expression:
        """An expression in brackets, or a call."""
        if not self.at_constraint():
            self.unexpected("'(' or a function call")
        start = self.at
        condition = self._call(self.iri()) if self.at_iri() else self._primary()
        calls = (
            () if self.was_accepted else filter(analysis.is_regex_call, analysis.parts(condition))
        )
        for fault in filter(None, map(analysis.regex_fault, calls)):
            self.fail(fault, start)  # or the filter would be false for every row, in silence
        return condition

    def expression(self) -> analysis.Expression:
        alternatives = []
        while True:
            conditions = [self._comparison()]
            while self.accept("&&"):
                conditions.append(self._comparison())
            alternatives.append(conditions[0] if len(conditions) == 1 else ("&&", *conditions))
            if not self.accept("||"):
                return alternatives[0] if len(alternatives) == 1 else ("||", *alternatives)

    def _comparison(self) -> analysis.Expression:
        left = self._arithmetic()
        if self.token in _COMPARISONS:
            return (self.advance(), left, self._arithmetic())
        if self.accept("IN"):
            return ("IN", left, *self._arguments())
        if self.accept("NOT"):
            self.expect("IN")
            return ("!", ("IN", left, *self._arguments()))
        return left

    def _arithmetic(self) -> analysis.Expression:
        terms: list[analysis.Expression] = []
        while True:
            factors = [self._primary()]
            while self.token in ("*", "/"):
                factors += [self.advance(), self._primary()]
            terms.append(factors[0] if len(factors) == 1 else ("arithmetic", *factors))
            if self.token in ("+", "-"):
                terms.append(self.advance())
            elif self.token[:1] in ("+", "-"):
                terms.append("+")  # in `?a -1`, the sign is a part of the number
            else:
                return terms[0] if len(terms) == 1 else ("arithmetic", *terms)

    def _primary(self) -> analysis.Expression:
        """An operand, with its unary operator if it has one."""
        sign = self.advance() if self.token in ("!", "+", "-") else None
        operand: analysis.Expression
        if self.at_variable():
            operand = self.variable()
        elif self.token == "(":
            self.open("(")
            operand = self.expression()
            self.close(")")
        elif self.key in _BUILT_IN:
            operand = self._built_in(self.advance().upper())
        elif self.at_iri():
            name = self.iri()
            operand = self._call(name) if self.token == "(" else name
        else:
            operand = self.constant("an expression")
        return operand if sign is None else (sign if sign == "!" else f"unary {sign}", operand)

    def _built_in(self, name: str) -> analysis.Expression:
        if name in SET_FUNCTIONS:
            return self._aggregate(name)
        if name == "NOT":
            self.expect("EXISTS")
            return ("!", ("EXISTS", Exists(self.group())))
        if name == "EXISTS":
            return ("EXISTS", Exists(self.group()))
        if name == "BOUND":
            self.expect("(")
            variable = self.variable()
            self.expect(")")
            return ("BOUND", variable)
        return self._call(name)

    def _call(self, name: str) -> analysis.Expression:
        start = self.at - 1
        arguments = self._arguments(name)
        if name in _ARITIES and len(arguments) not in _ARITIES[name]:
            counts = " or ".join(map(str, _ARITIES[name]))
            self.fail(f"{name} takes {counts} argument(s), not {len(arguments)}", start)
        if name == buckets.BUCKET:
            size, zone, *_ = (
                *(str(each) if each[0] == '"' else None for each in arguments[1:]),
                None,
            )
            if fault := buckets.fault_in(size, zone):
                self.fail(fault, start)
        if name in ("IRI", "URI") and self.base:
            arguments.append(iri(self.base))
        elif name == "BNODE" and arguments:
            arguments.append(analysis.SOLUTION)
        return (name, *arguments)

    def _arguments(self, name: str = "IN") -> list[analysis.Expression]:
        self.open("(")
        if name[0] == "<" and self.key == "DISTINCT":
            self.fail(f"the custom aggregate {name} is not supported", error=UnsupportedError)
        arguments = [] if self.token == ")" else [self.expression()]
        while self.accept(","):
            arguments.append(self.expression())
        self.close(")")
        return arguments

    def _aggregate(self, function: str) -> analysis.Expression:
        aggregates, self.aggregates = self.aggregates, None
        if aggregates is None:
            cause = f"{function} belongs in SELECT, HAVING or ORDER BY, outside other aggregates"
            self.fail(cause, self.at - 1)
        self.open("(")
        distinct = self.accept("DISTINCT")
        argument = None if function == "COUNT" and self.accept("*") else self.expression()
        separator = " "
        if function == "GROUP_CONCAT" and self.accept(";"):
            self.expect("SEPARATOR")
            self.expect("=")
            separator = self.string("a string")
        self.close(")")
        variable = f"?.{function}{next(self.fresh_numbers)}"
        aggregates.append(Aggregate(variable, function, argument, distinct, separator))
        self.aggregates = aggregates
        return variable
