"""A zone's dictionary of terms. Numbers rise in order of arrival, which keeps inserts local."""

import json
from collections.abc import Sequence

from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term
from eventcloud.sparql.magnitude import magnitude

PREDICATES = """
    WITH RECURSIVE hop (p) AS (
        SELECT min(p) FROM quads
        UNION ALL SELECT (SELECT min(p) FROM quads WHERE p > hop.p) FROM hop WHERE p IS NOT NULL
    ) SELECT p FROM hop
"""
"""Every predicate in use, a seek apiece. Trying them all stands in for an index by object."""

_FIND = """
    SELECT json_group_array(json_array(column1, id))
    FROM ({values}) CROSS JOIN terms ON text = column2
"""


def find(tables: Tables, terms: Sequence[Term]) -> list[int]:
    """Each term's number, or 0 if the zone does not have it."""
    numbered: list[object] = [None] * (2 * len(terms))
    numbered[0::2], numbered[1::2] = range(len(terms)), terms
    ids = [0] * len(terms)
    for (found,) in tables.db.select_many(_FIND, 2, numbered):
        for index, term_id in json.loads(found):
            ids[index] = term_id
    return ids


def intern(tables: Tables, terms: Sequence[Term]) -> list[int]:
    """Each term's number, new if need be. The terms are distinct."""
    ids, last_id = find(tables, terms), tables.state.last_term_id
    rows: list[object] = []
    for index, term in enumerate(terms):
        if not ids[index]:
            ids[index] = last_id = last_id + 1
            # SQLite stores a NaN as NULL, and Python binds one several times faster than None.
            value = magnitude(term) if term[:1] == '"' else None
            rows += (last_id, term, _NO_MAGNITUDE if value is None else value)
    tables.state.last_term_id = last_id
    tables.db.change_many("INSERT INTO terms {values}", 3, rows)
    return ids


_NO_MAGNITUDE = float("nan")


def drop_chosen_if_unused(tables: Tables) -> None:
    """Deletes the terms in the temporary table `chosen` that no quad or change uses."""
    tables.db.execute(f"""
        DELETE FROM terms WHERE id IN (
            SELECT id FROM chosen
            WHERE NOT EXISTS (SELECT 1 FROM quads WHERE s = id)
            AND NOT EXISTS (SELECT 1 FROM quads WHERE p = id)
            AND NOT EXISTS (SELECT 1 FROM quads WHERE g = id)
            AND NOT EXISTS (SELECT 1 FROM quads WHERE p IN ({PREDICATES}) AND o = id)
            AND id NOT IN (
                SELECT s FROM changes UNION SELECT p FROM changes
                UNION SELECT o FROM changes UNION SELECT g FROM changes
            )
        )
    """)
    tables.db.execute("DELETE FROM chosen")
