"""Floors: for some graphs, the version up to which the past is no longer kept."""

from collections.abc import Sequence

from eventcloud.peers.storage.packing import Packing
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term

PACKING = Packing("floors", "graph")


def any_raised(tables: Tables) -> bool:
    return bool(
        tables.db.scalar("SELECT 1 FROM floors UNION ALL SELECT 1 FROM packed_floors LIMIT 1")
    )


def of(tables: Tables, graphs: Sequence[Term]) -> dict[Term, int]:
    """The floors of those of the graphs that have one."""
    loose = tables.db.select_many("SELECT * FROM floors WHERE graph IN ({values})", 1, graphs)
    return dict(loose) | {
        graph: floor for [(graph, floor)] in PACKING.packed(tables, graphs).values()
    }


def everything(tables: Tables) -> dict[Term, int]:
    return dict(row for _, row in PACKING.records(tables, ()))


def raise_to(tables: Tables, floors: dict[Term, int]) -> None:
    PACKING.loosen(tables, list(floors))
    tables.db.executemany(
        """INSERT INTO floors VALUES (?1, ?2)
        ON CONFLICT (graph) DO UPDATE SET floor = max(floor, ?2)""",
        floors.items(),
    )
