"""The `bench` command, which chooses one of the benchmarks in `simulations/bench` and prints it."""

import shutil
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import click

from eventcloud.cli.output import say, write_json
from eventcloud.cli.progress import progress
from eventcloud.cli.tables import write_table
from eventcloud.errors import Error
from eventcloud.simulations.bench import bridged, fanout, flow, home, large, live, queries, surge
from eventcloud.simulations.bench import clients as small_writers
from eventcloud.simulations.bench.inputs import Form
from eventcloud.simulations.bench.readings import Readings
from eventcloud.wire.security.faults import FAULTS, Faults, cheats_tolerated

_POSITIVE = click.IntRange(min=1)
_CLIENTS = 32


@click.command()
@click.option(
    "--events", type=_POSITIVE, help="[default: 20000; 2000 with --sse; ten seconds of --rate]"
)
@click.option("--subscriptions", type=_POSITIVE, default=1, help="They differ in constants.")
@click.option("--sources", type=_POSITIVE, default=1, help="Publishers that take turns.")
@click.option("--one-graph", is_flag=True, help="All events extend the same graph.")
@click.option("--signed", is_flag=True, help="Sources sign, and the subscriber verifies.")
@click.option(
    "--via",
    type=click.Choice([*get_args(Form), "http", "mqtt", "mqtt-json"]),
    default="nquads",
    help="How events come in. For mqtt, mosquitto must be installed, and each source is a topic. "
    "With mqtt-json, a template lifts nested JSON.",
)
@click.option("--shape", is_flag=True, help="The peers validate each event with SHACL.")
@click.option("--clients", type=_POSITIVE, help="So many wait for each write.  [32 with http]")
@click.option("--replace", is_flag=True, help="Each client replaces a graph of its own.")
@click.option("--rate", type=_POSITIVE, help="Measure latency, at so many events a second.")
@click.option("--failover", is_flag=True, help="Measure the pause after a peer is killed.")
@click.option("--queries", is_flag=True, help="Measure queries over HTTP, disk use and a restart.")
@click.option(
    "--stores",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="SCRIPT",
    help="With --queries or --month, compare with the servers that its context managers "
    "virtuoso(path) and oxigraph(path) start. Each takes an N-Quads file, and gives a URL.",
)
@click.option(
    "--flow", "flowing", type=_POSITIVE, help="With --queries, events a second meanwhile."
)
@click.option("--oxigraph", metavar="PROGRAM", help="With --queries, compare with its server.")
@click.option("--sse", type=_POSITIVE, metavar="N", help="Measure N subscribers of one gateway.")
@click.option("--live", is_flag=True, help="Measure live queries on the events.")
@click.option(
    "--smart-home",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Check and measure windows, silence and units on the Open Smart Home data; with "
    "--queries, use that data in place of generated readings.",
)
@click.option(
    "--month", is_flag=True, help="Measure latest values and hourly means on 4,000,000 events."
)
@click.option("--surge", is_flag=True, help="Flood an elastic cloud, and let it shrink.")
@click.option(
    "--large",
    type=click.IntRange(1, 63),
    is_flag=False,
    flag_value=50,
    metavar="[MIB]",
    help="Measure small events while one of 50 MiB, or so many, passes.",
)
@click.option(
    "--peers",
    type=_POSITIVE,
    help="Peer processes. If byzantine, each four are a zone.  [default: 3, or 4 if byzantine]",
)
@click.option(
    "--faults",
    type=click.Choice(FAULTS),
    default="crash",
    help="Those that the cloud tolerates. For throughput, --rate and --failover.",
)
@click.option("--runs", type=_POSITIVE, default=1, help="Report the medians of so many runs.")
@click.option(
    "--baseline",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="SCRIPT",
    help="Run `python SCRIPT EVENTS SUBSCRIPTIONS` after each run, and compare with the "
    "events_per_s in the JSON that it prints. With --rate: `python SCRIPT EVENTS`, and median_ms.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON rather than a table.")
def bench(
    events: int | None,
    subscriptions: int,
    sources: int,
    one_graph: bool,
    signed: bool,
    via: str,
    clients: int | None,
    replace: bool,
    shape: bool,
    flowing: int | None,
    stores: Path | None,
    oxigraph: str | None,
    peers: int | None,
    faults: Faults,
    runs: int,
    baseline: Path | None,
    as_json: bool,
    **kinds: Any,
) -> None:
    """Measure a temporary cloud of real processes, with default settings.

    The clock runs from N-Quads text in the publisher until everything can be queried and the last
    notification has arrived. The numbers of quads and of matches are checked.

    \b
    Examples:
      eventcloud bench --subscriptions 1000 --runs 3
      eventcloud bench --via http --replace
      eventcloud bench --rate 100
      eventcloud bench --queries --events 125000
      eventcloud bench --sse 500
      eventcloud bench --live --events 125000
    """
    folder = kinds.pop("smart_home") if kinds["queries"] else None
    clients = clients or (_CLIENTS if replace or via == "http" else 0)
    is_bridged = via.startswith("mqtt")
    peers = peers or 3 + cheats_tolerated(faults)
    others = [value for name, value in kinds.items() if name not in ("rate", "failover")]
    if faults == "byzantine" and any([clients, is_bridged, shape, *others]):
        raise click.UsageError("--faults byzantine is for publishers, --rate and --failover.")
    if clients and shape:
        raise click.UsageError("--shape is for publishers and for mqtt.")
    if (clients or is_bridged) and (one_graph or signed or (clients and sources > 1)):
        raise click.UsageError("--clients, --replace, http and mqtt take no other kind of source.")
    if (clients and via not in ("nquads", "http")) or (via == "csv" and (one_graph or sources > 1)):
        raise click.UsageError(f"--via {via} has one kind of publisher.")
    is_throughput = any((sources > 1, one_graph, signed, shape, clients, via != "nquads"))
    is_throughput |= bool(baseline and not kinds["rate"])
    if sum(map(bool, (*kinds.values(), is_throughput))) > 1:
        raise click.UsageError(
            "--rate, --failover, --queries, --sse, --live, --smart-home, --month, --surge, --large "
            "and throughput are measured apart."
        )
    if oxigraph and not (kinds["queries"] and shutil.which(oxigraph)):
        raise click.UsageError("--oxigraph needs --queries, and the name of an installed program.")
    if kinds["month"]:
        if not find_spec("pandas"):
            raise Error("--month needs pandas: pip install '.[pandas]'")
        from eventcloud.simulations.bench import month

        _report(month.measure(events or month.EVENTS, peers, stores, say), as_json)
        return
    if (stores or flowing) and not kinds["queries"]:
        raise click.UsageError(f"--{'stores' if stores else 'flow'} needs --queries.")
    if kinds["queries"]:
        readings = (
            Readings.of_folder(folder) if folder else Readings.generated(events or flow.Case.events)
        )
        events = events or len(readings.in_order)
        rows, figures = queries.compare(
            readings, events, peers, stores, oxigraph, say, flowing or 0
        )
        for each in [{"queries": rows, **figures}] if as_json else [rows, figures]:
            _report(each, as_json)  # type: ignore[arg-type]
        return
    rate, sse = kinds["rate"], kinds["sse"]
    events = events or (10 * rate if rate else fanout.EVENTS if sse else flow.Case.events)
    if kinds["surge"]:
        with progress("peers") as show:
            seen = {name: round(value, 1) for name, value in surge.measure(peers, show).items()}
        _report(seen, as_json)
    elif size_mib := kinds["large"]:
        _report(large.measure(size_mib, peers), as_json)
    elif folder := kinds["smart_home"]:
        _report(answers := home.measure(folder, peers), as_json)
        if any(row["missing"] or row["wrong"] for row in answers):
            raise Error("the answers differ from those of the plain computation")
    elif kinds["live"]:
        _report(live.measure(events, peers), as_json)
    else:
        case = flow.Case(
            events,
            sse or subscriptions,
            sources,
            one_graph,
            peers,
            signed,
            via,
            clients,
            replace,
            shape,
            faults,
        )
        measure = fanout.measure if sse else flow.failover if kinds["failover"] else flow.throughput
        measure = small_writers.measure if clients else bridged.measure if is_bridged else measure
        measure = partial(flow.latency, events_per_s=rate) if rate else measure
        _report(vars(case) | flow.medians(measure, case, runs, baseline, say), as_json)


def _report(found: Mapping[str, object] | list[dict[str, object]], as_json: bool) -> None:
    """Prints figures by name, or the rows of a table."""
    if as_json:
        write_json(found)
    elif isinstance(found, list):
        write_table(list(found[0]), [list(row.values()) for row in found])
    else:
        write_table(["figure", "value"], found.items())
