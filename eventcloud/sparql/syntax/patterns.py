"""The grammar of group graph patterns and of SELECT, with the rules on the scope of variables."""

from collections.abc import Iterable

from eventcloud.sparql.expressions.analysis import Expression, Variable, is_variable, variables_of
from eventcloud.sparql.expressions.functions import OF_THE_WINDOW
from eventcloud.sparql.steps import Row
from eventcloud.sparql.syntax import tree
from eventcloud.sparql.syntax.expressions import ExpressionParser

_NOT_TRIPLES = {"{", "OPTIONAL", "MINUS", "GRAPH", "SERVICE", "BIND", "VALUES"}
_MAX_COUNT_DIGITS = 18

Projection = list[tuple[Variable, Expression | None, int]]
"""What SELECT lists: each variable, the expression that it names if any, and where it stands."""


def visible_variables(patterns: Iterable[tree.TriplePattern]) -> dict[Variable, None]:
    """The variables of the patterns, without those that stand for blank nodes."""
    return {
        item: None
        for pattern in patterns
        for item in pattern
        if isinstance(item, str) and item[0] == "?" and not item.startswith("?_:")
    }


class PatternParser(ExpressionParser):
    """Adds group graph patterns, SELECT and the solution modifiers to the parser."""

    def group(self) -> tree.Group:
        outer = self.aggregates, self.label_scope
        self.aggregates = None
        self.open("{")
        if self.key == "SELECT":
            select, _ = self.select(top_level=False)
            group = tree.Group([select], [], dict.fromkeys(select.variables))
        else:
            group = self._group_content()
        self.close("}")
        self.aggregates, self.label_scope = outer
        return group

    def _group_content(self) -> tree.Group:
        group = tree.Group([], [], {})
        triples: list[tree.TriplePattern] = []  # the pattern being read, which filters span
        while self.token != "}":
            if self.accept("FILTER"):
                group.filters.append(self.constraint())
            elif self.key in _NOT_TRIPLES:
                triples = []
                group.elements.append(self._element(group.variables))
            else:
                if not triples:
                    self.label_scope = next(self.fresh_numbers)
                    group.elements.append(tree.Triples(triples))
                count = len(triples)
                self.same_subject(triples)
                group.variables.update(visible_variables(triples[count:]))
                if self.key not in _NOT_TRIPLES and self.key not in (".", "}", "FILTER"):
                    self.unexpected("'.' or '}'")
            self.accept(".")
        return group

    def _element(self, scope: dict[Variable, None]) -> tree.Element:
        """Reads anything but triples or a filter, and adds its variables to the scope."""
        if self.token == "{":
            branches = [self.group()]
            while self.accept("UNION"):
                branches.append(self.group())
            for branch in branches:
                scope.update(branch.variables)
            return branches[0] if len(branches) == 1 else tree.Union(branches)
        keyword = self.advance().upper()
        if keyword == "MINUS":
            group = self.group()
            return tree.Minus(group, tuple(name for name in group.variables if name in scope))
        if keyword == "BIND":
            return self._bind(scope)
        if keyword == "VALUES":
            values = self._values()
            scope.update(dict.fromkeys(values.variables))
            return values
        silent = keyword == "SERVICE" and self.accept("SILENT")
        name = "" if keyword == "OPTIONAL" else self.variable_or_iri()
        start = self.at
        group = self.group()
        if keyword == "GRAPH" and is_variable(name):
            scope[name] = None
        scope.update(group.variables)
        if keyword == "GRAPH":
            return tree.GraphBlock(name, group, self.last_use.get(name, 0) > start)
        if keyword == "SERVICE":
            return tree.Service(name, silent, self._remote_query(start), tuple(group.variables))
        return tree.Optional(group)

    def _remote_query(self, start: int) -> str:
        pattern = self.text_since(start)
        lines = [f"BASE <{self.base}>"] if self.base else []
        lines += [
            f"PREFIX {prefix}: <{namespace}>"
            for prefix, namespace in self.prefixes.items()
            if f"{prefix}:" in pattern
        ]
        return "\n".join([*lines, f"SELECT * WHERE {pattern}"])

    def _bind(self, scope: dict[Variable, None]) -> tree.Bind:
        self.open("(")
        expression = self.expression()
        self.expect("AS")
        variable = self.variable()
        if variable in scope:
            self.fail(f"BIND cannot set {variable}, which is already in use", self.at - 1)
        self.close(")")
        scope[variable] = None
        return tree.Bind(variable, expression)

    def _values(self) -> tree.Values:
        bracketed = self.accept("(")
        variables = [] if bracketed else [self.variable()]
        while bracketed and not self.accept(")"):
            variables.append(self.variable())
        if len(set(variables)) < len(variables):
            self.fail("VALUES names a variable twice", self.at - 1)
        rows: list[Row] = []
        self.expect("{")
        while not self.accept("}"):
            if not bracketed:
                rows.append((self._value(),))
                continue
            self.expect("(")
            row = []
            while self.token != ")":
                row.append(self._value())
            if len(row) != len(variables):
                self.fail(f"this row has {len(row)} value(s) for {len(variables)} variable(s)")
            self.advance()
            rows.append(tuple(row))
        return tree.Values(tuple(variables), rows)

    def _value(self) -> str | None:
        return None if self.accept("UNDEF") else self.constant("an IRI, a literal or UNDEF")

    def dataset_clause(self, keyword: str) -> tree.DatasetClause | None:
        default: dict[str, None] = {}
        named: dict[str, None] = {}
        while self.accept(keyword):
            graphs = named if self.accept("NAMED") else default
            graphs[self.iri()] = None
        return tree.DatasetClause(tuple(default), tuple(named)) if default or named else None

    def where_clause(self) -> tree.Group:
        self.accept("WHERE")
        return self.group()

    def select(self, top_level: bool) -> tuple[tree.Select, tree.DatasetClause | None]:
        self.expect("SELECT")
        distinct = self.accept("DISTINCT")
        if not distinct:
            self.accept("REDUCED")  # it permits dropping duplicates, and does not ask for it
        self.aggregates = []
        star = self.at
        projection = None if self.accept("*") else self._projection()
        dataset = self.dataset_clause("FROM") if top_level else None
        select = self.modifiers(self.where_clause(), projection, distinct)
        if projection is None and select.keys is not None:
            self.fail("SELECT * cannot be used with GROUP BY or aggregates", star)
        return select, dataset

    def _projection(self) -> Projection:
        projection: Projection = []
        while not projection or self.token == "(" or self.at_variable():
            if self.token == "(":
                self.open("(")
                expression = self.expression()
                self.expect("AS")
                projection.append((self.variable(), expression, self.at - 1))
                self.close(")")
            elif self.at_variable():
                projection.append((self.variable(), None, self.at - 1))
            else:
                self.unexpected("'*', a variable or '('")
        return projection

    def modifiers(
        self, where: tree.Group, projection: Projection | None = None, distinct: bool = False
    ) -> tree.Select:
        """Reads all that follows a WHERE clause. No projection means every variable in scope."""
        aggregates, self.aggregates = self.aggregates or [], None
        keys = self._group_keys(where) if self.accept("GROUP") else None
        self.aggregates = aggregates
        having = [self.constraint()] if self.accept("HAVING") else []
        while having and self.at_constraint():
            having.append(self.constraint())
        order = self._order_keys() if self.accept("ORDER") else []
        self.aggregates = None
        limit = self._count("LIMIT")
        offset = self._count("OFFSET") or 0
        limit = self._count("LIMIT") if limit is None else limit
        values = self._values() if self.accept("VALUES") else None

        if keys is None and aggregates:
            keys = ()
        scope = dict(where.variables) if keys is None else {key.variable: None for key in keys}
        if keys is not None:
            # HAVING and ORDER BY read an ungrouped variable as a SAMPLE of it.
            used = variables_of(("", *having, *(key for key, _ in order)))
            named = {name for name, expression, _ in projection or () if expression}
            ungrouped = [v for v in used if v in where.variables and not (v in scope or v in named)]
            aggregates += [tree.Aggregate(variable, "SAMPLE", variable) for variable in ungrouped]
        scope.update(dict.fromkeys(values.variables if values else ()))
        if projection is not None:
            self._check_projection(projection, scope, grouped=keys is not None)
        return tree.Select(
            where,
            tuple(scope if projection is None else {name: None for name, _, _ in projection}),
            tuple(tree.Bind(name, value) for name, value, _ in projection or () if value),
            keys,
            tuple(aggregates),
            tuple(having),
            values,
            tuple(order),
            distinct,
            offset,
            limit,
        )

    def _check_projection(
        self, projection: Projection, scope: dict[Variable, None], grouped: bool
    ) -> None:
        known, listed = set(scope), set()
        for variable, expression, at in projection:
            if expression and (variable in known or variable in listed):
                self.fail(f"AS cannot set {variable}, which is already in use", at)
            for used in variables_of(expression or variable) if grouped else ():
                if used not in known and not used.startswith("?.") and used not in OF_THE_WINDOW:
                    self.fail(f"{used} is neither in GROUP BY nor inside an aggregate", at)
            listed.add(variable)
            known.add(variable)

    def _group_keys(self, where: tree.Group) -> tuple[tree.Bind, ...]:
        self.expect("BY")
        keys: dict[Variable, tree.Bind] = {}
        while not keys or self.at_variable() or self.at_constraint():
            name = None
            if self.token == "(":
                self.open("(")
                key = self.expression()
                if self.accept("AS"):
                    name = self.variable()
                    if name != key and (name in where.variables or name in keys):
                        self.fail(f"AS cannot set {name}, which is already in use", self.at - 1)
                self.close(")")
            else:
                key = self.variable() if self.at_variable() else self.constraint()
            name = name or (str(key) if is_variable(key) else f"?.key{next(self.fresh_numbers)}")
            keys[name] = tree.Bind(name, key)
        return tuple(keys.values())

    def _order_keys(self) -> list[tuple[Expression, bool]]:
        self.expect("BY")
        keys: list[tuple[Expression, bool]] = []
        while not keys or self.key in ("ASC", "DESC") or self.at_variable() or self.at_constraint():
            descending = self.accept("DESC")
            if (descending or self.accept("ASC")) and self.token != "(":
                self.unexpected("'('")
            keys.append((self.variable() if self.at_variable() else self.constraint(), descending))
        return keys

    def _count(self, keyword: str) -> int | None:
        if not self.accept(keyword):
            return None
        if not self.token.isdigit():
            self.unexpected("a whole number")
        digits = self.advance().lstrip("0") or "0"
        return int(digits) if len(digits) <= _MAX_COUNT_DIGITS else 10**_MAX_COUNT_DIGITS
