"""The top of the grammar: the four forms of query, and the operations of an update."""

from collections.abc import Iterable

from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term, is_blank, is_literal
from eventcloud.sparql.expressions.analysis import is_variable
from eventcloud.sparql.syntax import tree
from eventcloud.sparql.syntax.patterns import PatternParser, Projection, visible_variables
from eventcloud.sparql.syntax.tokens import END

_MODIFYING = "INSERT", "DELETE", "WITH"
_MANAGING = "LOAD", "CLEAR", "DROP", "CREATE", "ADD", "COPY", "MOVE"


class QueryParser(PatternParser):
    """Parses one whole query."""

    def query(self) -> tree.Query:
        self.prologue()
        if self.key == "SELECT":
            query = tree.Query("select", *self.select(top_level=True))
        elif self.accept("ASK"):
            dataset = self.dataset_clause("FROM")
            query = tree.Query("ask", self.modifiers(self.where_clause(), []), dataset)
        elif self.accept("CONSTRUCT"):
            query = self._construct()
        elif self.accept("DESCRIBE"):
            query = self._describe()
        elif self.key in _MODIFYING + _MANAGING:
            self.fail(f"{self.key} begins an update, and a query is expected here")
        else:
            self.unexpected("SELECT, ASK, CONSTRUCT or DESCRIBE")
        self.expect_end()
        return query

    def _construct(self) -> tree.Query:
        if self.token == "{":
            template = self._template()
            dataset = self.dataset_clause("FROM")
            where = self.where_clause()
        else:
            dataset = self.dataset_clause("FROM")
            self.expect("WHERE")
            template = self._template()
            where = _as_pattern(template)
        return tree.Query("construct", self.modifiers(where), dataset, template)

    def _template(self) -> tuple[Quad, ...]:
        self.open("{")
        template = self.template_triples()
        self.close("}")
        return tuple(template)

    def _describe(self) -> tree.Query:
        targets: dict[str, None] = {}
        if not self.accept("*"):
            while not targets or self.at_variable() or self.at_iri():
                targets[self.variable_or_iri()] = None
        projection: Projection = [(name, None, self.at) for name in targets if is_variable(name)]
        dataset = self.dataset_clause("FROM")
        where = self.where_clause() if self.key in ("WHERE", "{") else tree.Group([], [], {})
        select = self.modifiers(where, projection if targets else None)
        iris = tuple(target for target in targets if not is_variable(target))
        return tree.Query("describe", select, dataset, described=iris)


class UpdateParser(PatternParser):
    """Parses one whole update request."""

    def update(self) -> tree.Update:
        operations = []
        self.prologue()
        while self.token != END:
            operations.append(self._operation())
            if not self.accept(";"):
                break
            self.prologue()
        self.expect_end()
        return tree.Update(tuple(operations))

    def _operation(self) -> tree.Operation:
        verb = self.key
        if verb in _MODIFYING:
            return self._modify()
        if verb not in _MANAGING:
            self.unexpected("an update operation, such as INSERT or DELETE")
        self.advance()
        silent = self.accept("SILENT")
        if verb == "LOAD":
            source, graph = self.iri(), self._graph() if self.accept("INTO") else DEFAULT_GRAPH
            return tree.LoadDocument(source, graph, silent)
        if verb == "CREATE":
            return tree.Create(self._graph(), silent)
        if verb in ("CLEAR", "DROP"):
            if self.key in ("NAMED", "ALL"):
                return tree.Clear(self.advance().upper())
            return tree.Clear(DEFAULT_GRAPH if self.accept("DEFAULT") else self._graph())
        source = self._graph_or_default()
        self.expect("TO")
        return tree.Transfer(verb, source, self._graph_or_default(), silent)

    def _graph(self) -> Term:
        self.expect("GRAPH")
        return self.iri()

    def _graph_or_default(self) -> Term:
        if self.accept("DEFAULT"):
            return DEFAULT_GRAPH
        self.accept("GRAPH")
        return self.iri()

    def _modify(self) -> tree.Modify:
        graph = self.iri() if self.accept("WITH") else None
        if self.key not in ("INSERT", "DELETE"):
            self.unexpected("INSERT or DELETE")
        verb = self.advance().upper()
        if not graph and self.accept("DATA"):
            quads = self._quads(f"{verb} DATA")
            return tree.Modify(insert=quads) if verb == "INSERT" else tree.Modify(delete=quads)
        if not graph and verb == "DELETE" and self.accept("WHERE"):
            quads = self._quads("DELETE WHERE")
            return tree.Modify(quads, where=_as_pattern(quads))
        delete = self._quads("DELETE", graph) if verb == "DELETE" else ()
        insert = self._quads("INSERT", graph) if verb == "INSERT" or self.accept("INSERT") else ()
        dataset = self.dataset_clause("USING")
        self.expect("WHERE")
        data_labels, self.label_scopes = self.label_scopes, {}  # each WHERE has labels of its own
        where = self.group()
        self.label_scopes = data_labels
        return tree.Modify(delete, insert, where, dataset, graph)

    def _quads(self, clause: str, default_graph: Term | None = None) -> tuple[Quad, ...]:
        start = self.at
        self.label_scope = next(self.fresh_numbers) if clause == "INSERT DATA" else 0
        self.open("{")
        quads = self.template_triples(default_graph or DEFAULT_GRAPH)
        while self.accept("GRAPH"):
            graph = self.variable_or_iri()
            self.open("{")
            quads += self.template_triples(graph)
            self.close("}")
            self.accept(".")
            quads += self.template_triples(default_graph or DEFAULT_GRAPH)
        self.close("}")
        for quad in quads:
            if clause.endswith("DATA") and (variable := next(filter(is_variable, quad), None)):
                self.fail(f"{clause} cannot hold a variable, such as {variable}", start)
            if clause.endswith("DATA") and is_literal(quad[0]):
                self.fail(f"the literal {quad[0][:40]} cannot be a subject", start)
            if clause.startswith("DELETE") and any(map(is_blank, quad)):
                self.fail(f"{clause} cannot hold a blank node; match it with a variable", start)
        return tuple(quads)


def _as_pattern(template: Iterable[Quad]) -> tree.Group:
    """The pattern of the short forms CONSTRUCT WHERE and DELETE WHERE."""
    by_graph: dict[str, list[tree.TriplePattern]] = {}
    for s, p, o, graph in template:
        triple = ("?" * is_blank(s) + s, p, "?" * is_blank(o) + o)
        by_graph.setdefault(graph, []).append(triple)
    elements: list[tree.Element] = []
    scope = dict.fromkeys(filter(is_variable, by_graph))
    for graph, triples in by_graph.items():
        group = tree.Group([tree.Triples(triples)], [], visible_variables(triples))
        elements.append(tree.GraphBlock(graph, group, graph in group.variables) if graph else group)
        scope.update(group.variables)
    return tree.Group(elements, [], scope)
