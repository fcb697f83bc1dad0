"""The `bench` command."""

from pathlib import Path
from statistics import median

import click

from eventcloud.cli.output import say, write_json
from eventcloud.cli.tables import write_table
from eventcloud.simulations.bench import flow

_POSITIVE = click.IntRange(min=1)


@click.command()
@click.option("--events", type=_POSITIVE, help="[default: 20000, or ten seconds' worth of --rate]")
@click.option("--subscriptions", type=_POSITIVE, default=1, help="They differ in constants.")
@click.option("--sources", type=_POSITIVE, default=1, help="Publishers that take turns.")
@click.option("--one-graph", is_flag=True, help="All events extend the same graph.")
@click.option("--rate", type=_POSITIVE, help="Measure latency, at so many events a second.")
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
    rate: int | None,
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
    """
    if rate and (sources > 1 or one_graph or baseline):
        raise click.UsageError("--rate cannot be used with --sources, --one-graph or --baseline.")
    events = events or (10 * rate if rate else flow.Case.events)
    case, results = flow.Case(events, subscriptions, sources, one_graph, peers), []
    for run in range(1, runs + 1):
        say(f"run {run} of {runs}")
        figures = flow.latency(case, rate) if rate else flow.throughput(case)
        if baseline:
            figures |= flow.baseline(baseline, case)
            figures["ratio"] = figures["events_per_s"] / figures["baseline_events_per_s"]
        results.append(figures)
    report = vars(case) | {name: round(median(r[name] for r in results), 2) for name in results[0]}
    if as_json:
        write_json(report)
    else:
        write_table(["figure", "value"], report.items())
