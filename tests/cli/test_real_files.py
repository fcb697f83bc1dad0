"""Every RDF file of the smart-home data set goes in and comes out the same."""

import re
from collections import Counter
from pathlib import Path

import pyoxigraph
import pytest

FOLDER = Path(__file__).parents[3] / "shared/data/open-smart-home"
FILES = [pytest.param(file, id=file.name) for file in sorted(FOLDER.rglob("*.ttl"))]
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason=f"no data set at {FOLDER}"))


def canonical(quads):
    """Each blank node is named after all that it touches, which tells these files' nodes apart."""
    triples = {tuple(map(str, quad.triple)) for quad in quads}
    touches = {}
    for triple in triples:
        for node in (term for term in triple if term.startswith("_:")):
            touches.setdefault(node, []).append([re.sub("^_:.*", "_", term) for term in triple])
    return Counter(tuple(str(sorted(touches.get(t, [t]))) for t in triple) for triple in triples)


@pytest.mark.parametrize("file", FILES or [ABSENT])
def test_put_then_get_gives_the_same_quads(cli, file):
    graph = f"urn:{cli.name}"
    cli("put", str(file), "--graph", graph)
    stored = pyoxigraph.parse(cli("get", "-g", graph).stdout, pyoxigraph.RdfFormat.N_QUADS)
    written = pyoxigraph.parse(file.read_text("utf-8-sig"), pyoxigraph.RdfFormat.TURTLE)
    assert canonical(stored) == canonical(written) != Counter()
    cli("delete", "-g", graph)
