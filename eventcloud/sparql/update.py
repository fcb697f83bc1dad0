"""Evaluates an update request to its net effect, without changing anything.

Each operation sees the stored quads through an overlay of what the earlier ones did. The default
graph is the stored one alone, and a named graph exists exactly while it holds a quad.
"""

from typing import Any

from eventcloud.errors import InputError, QueryError
from eventcloud.rdf.terms import ANY_QUAD, DEFAULT_GRAPH, Pattern, Quad, Term
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine import streams
from eventcloud.sparql.engine.algebra import bgps_in, constants_of, is_path
from eventcloud.sparql.engine.compiler import solve
from eventcloud.sparql.engine.dataset import Dataset
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.source import ColumnSource, QuadSource
from eventcloud.sparql.engine.templates import fill_template
from eventcloud.sparql.engine.translate import translate
from eventcloud.sparql.expressions.analysis import is_variable
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.schema_org import pattern_spellings, spelling_mismatch, with_either_spelling
from eventcloud.sparql.steps import Count, Evaluation, Fetch, Page, Scan
from eventcloud.sparql.syntax import tree

_RDF_MEDIA_TYPES = (
    "text/turtle, application/n-triples, application/trig, application/n-quads, "
    "application/rdf+xml;q=0.9, application/ld+json;q=0.8"
)
_ANY_NAMED_GRAPH = "?g"

_Effect = tuple[streams.Rows, streams.Rows]
"""The quads that an operation removes, and those that it then adds."""


def evaluate_update(
    update: tree.Update, inputs: QueryInputs, source: QuadSource | None = None
) -> Evaluation[tuple[list[Quad], list[Quad]]]:
    """The quads to add, all absent now, and the quads to remove, all present now."""
    return streams.drive(_Transaction(inputs, source or QuadSource()).run(update))


class _Overlay(QuadSource):
    """The stored quads, with the additions and removals of the operations so far applied."""

    counts_are_exact = False

    def __init__(self, stored: QuadSource, budget: Budget) -> None:
        self.stored = stored
        self.added = QuadSet()
        self.removed: dict[Quad, None] = {}
        self._budget = budget

    @property
    def columns(self) -> ColumnSource | None:
        return None if self.added or self.removed else self.stored.columns

    def counts(self, count: Count) -> streams.Task[list[int]]:
        return self.stored.counts(count)

    def page(self, scan: Scan) -> streams.Task[Page]:
        page = yield from self.stored.page(scan)
        if not self.added and not self.removed:
            return page
        quads = [q for q in page.quads if q not in self.removed and q not in self.added]
        if page.cursor is None:
            quads += self.added.matching(scan.patterns)
        return Page(quads, page.cursor)

    def graph_names(self) -> streams.Task[list[Term]]:
        stored = yield from self.stored.graph_names()
        names = dict.fromkeys([*stored, *(quad[3] for quad in self.added if quad[3])])
        doubtful = {quad[3] for quad in self.removed}
        asked: list[Pattern] = [(None, None, None, name) for name in names if name in doubtful]
        left = yield from Dataset(self, (), None).existing(_ANY_NAMED_GRAPH, asked, self._budget)
        doubtful.difference_update(pattern[3] for pattern in left)
        return [name for name in names if name not in doubtful]


class _Transaction:
    """Evaluates the operations of one update in turn, each on top of the earlier ones."""

    def __init__(self, inputs: QueryInputs, stored: QuadSource) -> None:
        self._inputs = inputs
        self._budget = Budget(inputs.limits)
        self._overlay = _Overlay(stored, self._budget)
        self._store = Dataset(self._overlay, (DEFAULT_GRAPH,), None)

    def run(self, update: tree.Update) -> streams.Task[tuple[list[Quad], list[Quad]]]:
        for operation in update.operations:
            removed, added = yield from self._changes(operation)
            yield from self._apply(removed, added)
        added_quads, removed_quads = list(self._overlay.added), list(self._overlay.removed)
        stored = yield from self._stored([*added_quads, *removed_quads])
        added = [quad for quad in added_quads if quad not in stored]
        removed = [quad for quad in removed_quads if quad in stored]
        for operation in () if added or removed else update.operations:
            if isinstance(operation, tree.Modify):
                yield from self._check_spelling(operation)
        return added, removed

    def _check_spelling(self, modify: tree.Modify) -> streams.Task[None]:
        """An update takes terms as written. If only that made it do nothing, it says so."""
        patterns: list[Any] = [] if modify.where else list(map(with_either_spelling, modify.delete))
        if modify.where:
            selection = translate(tree.Select(modify.where, (), limit=1))
            patterns = [pattern for bgp in bgps_in(selection) for pattern in bgp.patterns]
        scope = self._scope(modify)
        for s, p, o, graph in (pattern for pattern in patterns if not is_path(pattern)):
            written, *others = pattern_spellings(constants_of((s, p, o)))
            if not others:
                continue
            found = yield from scope.dataset.existing(graph, [written, *others], self._budget)
            if found and written not in found:
                raise QueryError(
                    f"the update changed nothing: {spelling_mismatch(written, found[0])}. "
                    "Unlike a query, an update takes each spelling of schema.org as it is written"
                )

    def _apply(self, removed: streams.Rows, added: streams.Rows) -> streams.Task[None]:
        overlay = self._overlay
        for quad in removed:
            overlay.added.discard(quad)
            overlay.removed[quad] = None
            if self._budget.spend(1):
                yield streams.PAUSE
        for quad in added:
            overlay.removed.pop(quad, None)
            overlay.added.add(quad)
            if self._budget.spend(1):
                yield streams.PAUSE

    def _stored(self, quads: list[Pattern]) -> streams.Task[set[Quad]]:
        """Those of the quads that are really stored, whatever the overlay says."""
        stored: set[Quad] = set()
        for start in range(0, len(quads), streams.BATCH):
            scan: Scan | None = Scan(quads[start : start + streams.BATCH])
            while scan:
                page = yield from self._overlay.stored.page(scan)
                stored.update(page.quads)
                scan = scan.after(page)
        return stored

    def _changes(self, operation: tree.Operation) -> streams.Task[_Effect]:
        match operation:
            case tree.Modify():
                return (yield from self._modify(operation))
            case tree.LoadDocument():
                return [], (yield from self._load(operation))
            case tree.Clear(target="ALL" | "NAMED"):
                named = yield from self._content(_ANY_NAMED_GRAPH)
                is_all = operation.target == "ALL"
                return named + ((yield from self._content(DEFAULT_GRAPH)) if is_all else []), []
            case tree.Clear():
                return (yield from self._content(operation.target)), []
            case tree.Create(graph, silent):
                if not silent and (
                    yield from self._store.existing(graph, [ANY_QUAD], self._budget)
                ):
                    raise QueryError(f"CREATE: the graph {graph} already exists")
                return [], []
            case tree.Transfer():
                return (yield from self._transfer(operation))

    def _keep(self, stream: streams.RowStream) -> streams.Task[streams.Rows]:
        return streams.collect(stream, self._budget.hold)

    def _content(self, graph: Term) -> streams.Task[streams.Rows]:
        return self._keep(self._store.read(graph, [ANY_QUAD], self._budget))

    def _scope(self, modify: tree.Modify) -> Scope:
        default = (modify.with_graph or DEFAULT_GRAPH,)
        dataset = Dataset.of_clause(self._overlay, modify.dataset, default)
        return Scope(self._inputs, self._budget, dataset)

    def _modify(self, modify: tree.Modify) -> streams.Task[_Effect]:
        scope = self._scope(modify)
        items = (item for quad in modify.delete + modify.insert for item in quad)
        variables = tuple(dict.fromkeys(filter(is_variable, items)))

        def filled(template: tuple[Quad, ...]) -> streams.Task[streams.Rows]:
            solutions = streams.batches(rows if template else [], self._budget)
            return self._keep(fill_template(template, variables, solutions, scope))

        with self._budget.lease() as hold:
            rows: streams.Rows = [()]
            if modify.where:
                selection = translate(tree.Select(modify.where, variables), exact=True)
                rows = yield from streams.collect(solve(selection, scope), hold)
            return (yield from filled(modify.delete)), (yield from filled(modify.insert))

    def _transfer(self, transfer: tree.Transfer) -> streams.Task[_Effect]:
        if transfer.source == transfer.target:
            return [], []
        content = yield from self._content(transfer.source)
        if not content and transfer.source != DEFAULT_GRAPH:
            if transfer.silent:
                return [], []
            raise QueryError(f"{transfer.verb}: the graph {transfer.source} does not exist")
        removed = [] if transfer.verb == "ADD" else (yield from self._content(transfer.target))
        copies = ((s, p, o, transfer.target) for s, p, o, _ in content)
        added = yield from self._keep(streams.batches(copies, self._budget))
        return removed + content if transfer.verb == "MOVE" else removed, added

    def _load(self, load: tree.LoadDocument) -> streams.Task[streams.Rows]:
        from eventcloud.rdf.reading import Document  # it imports pyoxigraph, which is slow

        url = load.source[1:-1]
        try:
            fetched = yield from streams.ask(Fetch(url, _RDF_MEDIA_TYPES))
        except QueryError:
            if load.silent:
                return []
            raise
        try:
            document = Document.from_bytes(
                fetched.body,
                name=url,
                format=fetched.media_type,
                base=url,
                limits=self._inputs.limits,
            )
            own = self._inputs.relabeller()
            quads = ((own(s), p, own(o), own(g) or load.graph) for s, p, o, g in document.quads())
            return (yield from self._keep(streams.batches(quads, self._budget)))
        except InputError:
            if load.silent:
                return []
            raise
