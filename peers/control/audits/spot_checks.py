"""Asks a peer what an ordinary query would, and holds the answer against the replica here.

Writes go on meanwhile, so the replica is read before and after. A true answer has all that was
there both times, and nothing that was there neither time, apart from quads that came and went.
"""

from random import Random
from typing import NamedTuple, cast

from eventcloud.peers.control.audits.digests import Comparisons
from eventcloud.peers.control.audits.policy import Lapse
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.quads.commands import ScanZone
from eventcloud.peers.quads.tables import scans, terms
from eventcloud.peers.query.reader import PAGE_QUADS
from eventcloud.peers.storage.digests import around_quad
from eventcloud.peers.storage.sql import scalar
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.replica import Replica
from eventcloud.rdf.terms import Pattern, Quad
from eventcloud.wire.messages.cloud import PeerId, RedirectError
from eventcloud.wire.messages.reading import split_quads

_SHAPES = "s", "sp", "po", "o", "g", "gp"
_MOST_QUADS = 200
_MOST_DOUBTS = 50


class Question(NamedTuple):
    pattern: Pattern
    before: set[Quad]


async def check_leader(
    replica: Replica, leader: PeerId, links: PeerLinks, comparisons: Comparisons, random: Random
) -> Lapse | None:
    zone, shape = replica.info, random.choice(_SHAPES)
    question = await replica.file.read(lambda tables: ask_about(tables, shape, random))
    if question is None:
        return None
    scan = ScanZone([question.pattern], PAGE_QUADS, query_id=f"{random.getrandbits(48):012x}")
    page = await links.call(leader, scan, (zone.id, zone.epoch))
    answer = quads_in(page.quads)
    if answer == question.before or (page.key and len(answer) > _MOST_QUADS):
        return None
    # Either copy may merely be damaged there. It is then rebuilt, and the check is void.
    doubted = min(answer ^ question.before)
    numbers = await replica.file.read(lambda tables: terms.find(tables, doubted))
    await comparisons.compare(around_quad(tuple(numbers)))
    return await replica.file.read(lambda tables: judge(tables, question, answer, "as an owner"))


def ask_about(tables: Tables, shape: str, random: Random) -> Question | None:
    """Keeps those positions of a random quad, or all of them if that would match too much."""
    texts = ", ".join(f"(SELECT text FROM terms WHERE id = {name})" for name in "spog")
    if (last := scalar(tables.db, "SELECT max(s) FROM quads")) is None:
        return None
    sql = f"SELECT {texts} FROM quads WHERE s >= ? ORDER BY s, p, o, g LIMIT 16"
    quad = random.choice(tables.db.execute(sql, [random.randint(1, last)]).fetchall())
    kept = (term if name in shape else None for name, term in zip("spog", quad, strict=True))
    for pattern in cast(Pattern, tuple(kept)), quad:
        page = scans.scan(tables, ScanZone([pattern], _MOST_QUADS))
        if page.finished:
            return Question(pattern, quads_in(page.quads))
    return None


def judge(tables: Tables, question: Question, answer: set[Quad], role: str) -> Lapse | None:
    """The tables must be at least as recent as the answer."""
    page = scans.scan(tables, ScanZone([question.pattern], PAGE_QUADS))
    if not page.finished:
        raise RedirectError
    after = quads_in(page.quads)
    doubts = {"left out": (question.before & after) - answer}
    doubts["made up"] = answer - question.before - after
    for deed, quads in doubts.items():
        if not all(_has_past(tables, quad) for quad in sorted(quads)[:_MOST_DOUBTS]):
            return Lapse("answers", f"{role}, it {deed} results of a pattern with {len(after)}")
    return None


def quads_in(text: str) -> set[Quad]:
    try:
        return set(split_quads(text))
    except ValueError:
        return {(text, "", "", "")}  # which no zone holds


def _has_past(tables: Tables, quad: Quad) -> bool:
    sql = "SELECT 1 FROM changes WHERE (s, p, o, g) = (?, ?, ?, ?) LIMIT 1"
    return bool(scalar(tables.db, sql, *terms.find(tables, quad)))
