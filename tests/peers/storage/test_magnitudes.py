"""Terms that storage format 2 left without a magnitude get one when their zone is migrated."""

from eventcloud.peers.storage.migration import _add_magnitudes
from eventcloud.rdf.batch import Change
from tests.peers.storage.zones import Zone
from tests.sparql.sources import term


def test_a_range_finds_the_times_and_long_numbers_of_an_old_file():
    times = "'1970-01-02T00:00:00Z'^^xsd:dateTimeStamp", "'1970-01-03'^^xsd:date"
    wanted = [term(each) for each in (*times, "9" * 4400)]
    zone, others = Zone(), [term("'1970-01-01'^^xsd:date"), '"text"', "<urn:o>"]
    zone.index(Change("<urn:g>", 1, [("<urn:s>", "<urn:p>", o) for o in wanted + others], []))
    db = zone.tables.db
    db.execute("UPDATE terms SET magnitude = NULL")
    assert zone.scan(object_range=(1.0, float("inf"))) == []
    _add_magnitudes(db)
    assert sorted(q[2] for q in zone.scan(object_range=(1.0, float("inf")))) == sorted(wanted)
