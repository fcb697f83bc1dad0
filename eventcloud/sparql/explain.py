"""Says in words how a query ran, and what a subscription listens for."""

from collections.abc import Iterable, Iterator

from eventcloud.rdf.terms import is_iri
from eventcloud.sparql.continuous.fragments import graphs_read
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.continuous.vocabulary.plan import InferencePlan
from eventcloud.sparql.continuous.vocabulary.timed import InferenceJoinPlan
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan, TimedPlan
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.bgp import Pin
from eventcloud.sparql.engine.compiler import SourceCount
from eventcloud.sparql.engine.paths import PathJoin
from eventcloud.sparql.engine.pattern_join import PatternJoin
from eventcloud.sparql.engine.scope import PlanTrace
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.engine.streams import StepRequest, Task, drive
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.query import result_stream
from eventcloud.sparql.steps import Evaluation
from eventcloud.sparql.syntax.render import render_expression, render_pattern, render_term
from eventcloud.sparql.syntax.tree import Bind, Query, Service, Values
from eventcloud.wording import counted

_LABELS: dict[type, str] = {
    algebra.Bgp: "join, in this order",
    algebra.Block: "group",
    algebra.Alternatives: "UNION",
    algebra.LeftJoin: "OPTIONAL",
    algebra.AntiJoin: "MINUS",
    algebra.Existence: "EXISTS",
}


def explain_query(
    query: Query, inputs: QueryInputs, source: QuadSource | None = None
) -> Evaluation[list[str]]:
    """Runs the query, discards its rows, and gives the plan that it followed as indented lines."""

    def run() -> Task[list[str]]:
        trace, rows = PlanTrace(None, []), 0
        for item in result_stream(query, inputs, source, trace):
            if isinstance(item, StepRequest):
                yield item
            else:
                rows += len(item)
        return [f"{query.form.upper()}: {counted(rows, 'row')}", *_lines(trace.children, "  ")]

    return drive(run())


def explain_subscription(plan: SubscriptionPlan | TimedPlan) -> list[str]:
    """Lines that say what a subscription reads, and which fragments it listens with."""
    if isinstance(plan, KeyedPlan):
        return explain_subscription(plan.activity)
    background = [g for g in dict.fromkeys(graphs_read(plan.selection)) if is_iri(g)]
    reach = "joins across events" if isinstance(plan, JoinPlan) else "matches within each event"
    lines = [f"watches {_terms(plan.watched)}" if plan.watched else reach]
    if background and not plan.watched:
        lines.append(f"reads {_terms(background)} as background knowledge")
    if isinstance(plan, InferencePlan | InferenceJoinPlan):
        lines.append(
            f"follows the links in {VOCABULARY}, so any term may stand for one of its IRIs"
        )
    lines.append("fragments:")
    if isinstance(plan, JoinPlan):
        return [*lines, *(f"  {render_pattern(pattern)}" for pattern in plan.patterns)]
    for fragment in sorted(plan.fragments, key=lambda fragment: not fragment.anchor):
        lines.append(f"  {render_pattern(fragment.pattern)}{'  (anchor)' * fragment.anchor}")
    if not plan.monotonic:
        lines.append("removals can create solutions")
    return lines


def _lines(traces: list[PlanTrace], indent: str) -> Iterator[str]:
    for subject, children in traces:
        yield indent + describe(subject)
        yield from _lines(children, indent + "  ")


def describe(subject: object) -> str:
    """One part of a plan, in a line."""
    match subject:
        case PatternJoin():
            return f"{render_pattern(subject.pattern)}  [{'; '.join(_lookup_facts(subject))}]"
        case PathJoin():
            return f"{render_pattern(subject.pattern)}  [path; {counted(subject.solutions, 'row')}]"
        case SourceCount(pattern, count):
            return f"{render_pattern(pattern)}  [counted at the source: {count:,}]"
        case Pin(variable, iris):
            return f"start from {counted(len(iris), 'IRI')} for {variable}"
        case algebra.Selection():
            return ", ".join(_selection_facts(subject))
        case algebra.Filter(expression):
            return f"FILTER({render_expression(expression)})"
        case Bind(variable, expression):
            return f"BIND({render_expression(expression)} AS {variable})"
        case Values(variables, rows):
            return f"VALUES {_terms(variables)}  [{counted(len(rows), 'row')}]"
        case algebra.InGraph(graph):
            return f"GRAPH {render_term(graph)}"
        case Service(endpoint):
            return f"SERVICE {endpoint}"
    return _LABELS.get(type(subject), str(subject))


def _lookup_facts(join: PatternJoin) -> Iterator[str]:
    lookup = join.lookup
    if join.scan:
        yield from [] if lookup.count is None else [f"about {lookup.count:,}"]
        yield "joined on columns" if lookup.key_positions else "scan of columns"
        if join.scan.object_range:
            yield "range {:.6g} to {:.6g} pushed down".format(*join.scan.object_range)
        yield f"{counted(lookup.quads_read, 'quad')} read"
        return
    if lookup.count is not None:
        yield f"count {'at least ' * (lookup.count >= lookup.cap)}{lookup.count:,}"
    if lookup.keys_sent and lookup.key_positions:
        yield f"{counted(lookup.keys_sent, 'binding')} sent"
    if lookup.table is not None:
        yield "scan and hash join"
    elif not lookup.key_positions:
        yield "scan"
    if lookup.condition:
        yield "filter pushed down"
    if lookup.object_range:
        yield "range {:.6g} to {:.6g} pushed down".format(*lookup.object_range)
    if lookup.page_size:
        yield f"limit {lookup.page_size:,} pushed down"
    yield f"{counted(lookup.quads_read, 'quad')} read"


def _selection_facts(selection: algebra.Selection) -> Iterator[str]:
    yield f"project {_terms(selection.variables) or 'nothing'}"
    if grouping := selection.grouping:
        yield f"group by {_terms(grouping.keys)}" if grouping.keys else "one group"
        yield from dict.fromkeys(each.function for each in grouping.aggregates)
    if selection.order:
        yield "order by " + " ".join(
            f"DESC({key})" if down else key for key, down in selection.order
        )
    if selection.distinct:
        yield "distinct"
    if selection.offset:
        yield f"offset {selection.offset}"
    if selection.limit is not None:
        yield f"limit {selection.limit}"


def _terms(terms: Iterable[str]) -> str:
    return " ".join(map(render_term, terms))
