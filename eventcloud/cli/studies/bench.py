"""The `bench` command."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

import click

from eventcloud.cli.output import say, write_json
from eventcloud.cli.progress import progress
from eventcloud.cli.tables import write_table
from eventcloud.errors import Error
from eventcloud.simulations.bench import fanout, flow, home, large, live, queries, surge

_POSITIVE = click.IntRange(min=1)


@click.command()
@click.option(
    "--events", type=_POSITIVE, help="[default: 20000; 2000 with --sse; ten seconds of --rate]"
)
@click.option("--subscriptions", type=_POSITIVE, default=1, help="They differ in constants.")
@click.option("--sources", type=_POSITIVE, default=1, help="Publishers that take turns.")
@click.option("--one-graph", is_flag=True, help="All events extend the same graph.")
@click.option("--signed", is_flag=True, help="Sources sign, and the subscriber verifies.")
@click.option("--rate", type=_POSITIVE, help="Measure latency, at so many events a second.")
@click.option("--failover", is_flag=True, help="Measure the pause after a peer is killed.")
@click.option("--queries", "times_queries", is_flag=True, help="Measure queries on the events.")
@click.option("--oxigraph", metavar="PROGRAM", help="With --queries, compare with its server.")
@click.option("--sse", type=_POSITIVE, metavar="N", help="Measure N subscribers of one gateway.")
@click.option("--live", "times_live", is_flag=True, help="Measure live queries on the events.")
@click.option(
    "--smart-home",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Check and measure windows, silence and units on the Open Smart Home data.",
)
@click.option("--surge", "surges", is_flag=True, help="Flood an elastic cloud, and let it shrink.")
@click.option(
    "--large",
    "large_mib",
    type=click.IntRange(1, 63),
    is_flag=False,
    flag_value=50,
    metavar="[MIB]",
    help="Measure small events while one of 50 MiB, or so many, passes.",
)
@click.option("--peers", type=_POSITIVE, default=3, help="Peer processes.")
@click.option("--runs", type=_POSITIVE, default=1, help="Report the medians of so many runs.")
@click.option(
    "--baseline",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="SCRIPT",
    help="Run `python SCRIPT EVENTS SUBSCRIPTIONS` after each run, and compare with the "
    "events_per_s in the JSON that it prints.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON rather than a table.")
def bench(
    events: int | None,
    subscriptions: int,
    sources: int,
    one_graph: bool,
    signed: bool,
    rate: int | None,
    failover: bool,
    times_queries: bool,
    oxigraph: str | None,
    sse: int | None,
    times_live: bool,
    smart_home: Path | None,
    surges: bool,
    large_mib: int | None,
    peers: int,
    runs: int,
    baseline: Path | None,
    as_json: bool,
) -> None:
    """Measure a temporary cloud of real processes, with default settings.

    The clock runs from N-Quads text in the publisher until everything can be queried and the last
    notification has arrived. The numbers of quads and of matches are checked.

    \b
    Examples:
      eventcloud bench --subscriptions 1000 --runs 3
      eventcloud bench --rate 100
      eventcloud bench --queries --events 125000
      eventcloud bench --sse 500
      eventcloud bench --live --events 125000
    """
    throughput = sources > 1 or one_graph or signed or baseline
    kinds = rate, failover, times_queries, sse, times_live, throughput
    if sum(map(bool, (*kinds, smart_home, large_mib, surges))) > 1:
        raise click.UsageError(
            "--rate, --failover, --queries, --sse, --live, --smart-home, --surge, --large "
            "and throughput are measured apart."
        )
    if oxigraph and not (times_queries and shutil.which(oxigraph)):
        raise click.UsageError("--oxigraph needs --queries, and the name of an installed program.")
    if surges:
        with progress("peers") as show:
            seen = {name: round(value, 1) for name, value in surge.measure(peers, show).items()}
        _report(seen, ["figure", "value"], seen.items(), as_json)
        return
    if large_mib:
        shapes = large.measure(large_mib, peers)
        _report(shapes, list(shapes[0]), [list(row.values()) for row in shapes], as_json)
        return
    if smart_home:
        answers = home.measure(smart_home, peers)
        _report(answers, list(answers[0]), [list(row.values()) for row in answers], as_json)
        if any(row["missing"] or row["wrong"] for row in answers):
            raise Error("the answers differ from those of the plain computation")
        return
    events = events or (10 * rate if rate else fanout.EVENTS if sse else flow.Case.events)
    if times_queries or times_live:
        rows = (
            live.measure(events, peers) if times_live else queries.compare(events, peers, oxigraph)
        )
        _report(rows, list(rows[0]), [list(row.values()) for row in rows], as_json)
        return
    case, results = flow.Case(events, sse or subscriptions, sources, one_graph, peers, signed), []
    measure = fanout.measure if sse else flow.failover if failover else flow.throughput
    for run in range(1, runs + 1):
        say(f"run {run} of {runs}")
        figures = flow.latency(case, rate) if rate else measure(case)
        if baseline:
            figures |= flow.baseline(baseline, case)
            figures["ratio"] = figures["events_per_s"] / figures["baseline_events_per_s"]
        results.append(figures)
    report = vars(case) | {name: round(median(r[name] for r in results), 2) for name in results[0]}
    _report(report, ["figure", "value"], report.items(), as_json)


def _report(
    whole: object, headings: list[str], rows: Iterable[Sequence[object]], as_json: bool
) -> None:
    if as_json:
        write_json(whole)
    else:
        write_table(headings, rows)
