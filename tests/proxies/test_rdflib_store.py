"""The rdflib plugin, held against rdflib's own store in memory."""

import pytest
from rdflib import BNode, Dataset, Graph, Literal, Namespace
from rdflib.compare import isomorphic
from rdflib.plugins.sparql import prepareQuery

import eventcloud

EX = Namespace("http://example.org/")
TRIG = """
    @prefix : <http://example.org/> .
    :a :knows :b .
    :one { :a :knows :b, :c ; :age 30 . :c :list (1 2) }
    :two { :a :knows :c . :b :age 40 }
"""


@pytest.fixture(scope="module")
def cloud():
    with eventcloud.local(peers=2) as cloud:
        yield cloud


@pytest.fixture(params=[False, True], ids=["strict", "union"])
def datasets(request, cloud):
    cloud.putget().delete(all=True)
    ours, theirs = (
        Dataset(store, default_union=request.param) for store in ("EventCloud", "Memory")
    )
    ours.open(cloud.address)
    for dataset in ours, theirs:
        dataset.parse(data=TRIG, format="trig")
        dataset.bind("ex", EX)
    yield ours, theirs
    ours.close()


def without_blanks(rows):
    return sorted(str(["_" if isinstance(term, BNode) else term for term in row]) for row in rows)


@pytest.mark.parametrize(
    "look",
    [
        lambda ds: ds.quads(),
        lambda ds: ds.triples((EX.a, EX.knows, None)),
        lambda ds: [(len(ds), len(ds.graph(EX.one)), (EX.b, EX.age, None) in ds)],
        lambda ds: [(graph.identifier,) for graph in ds.graphs()],
        lambda ds: ds.graph(EX.one).triples((EX.a, EX.knows / EX.list, None)),
        lambda ds: ds.query("SELECT ?o { ex:a ex:knows ?o }"),
        lambda ds: ds.query("SELECT ?g ?s { GRAPH ?g { ?s ex:age ?n } }"),
        lambda ds: ds.graph(EX.two).query("SELECT ?s ?o { ?s ?p ?o }"),
        lambda ds: ds.query(
            prepareQuery("SELECT ?s { GRAPH ?g { ?s e:age ?n } FILTER(?n > ?least) }", {"e": EX}),
            initBindings={"least": Literal(35)},
        ),
    ],
)
def test_reads_agree_with_rdflibs_own_store(datasets, look):
    ours, theirs = datasets
    assert without_blanks(look(ours)) == without_blanks(look(theirs)) != []


def test_writes_agree_with_rdflibs_own_store_and_reach_the_cloud(datasets, cloud):
    for dataset in datasets:
        dataset.graph(EX.one).set((EX.a, EX.age, Literal(31)))
        dataset.graph(EX.two).update(
            "DELETE { ?s ex:age ?n } INSERT { ?s ex:was ?n } WHERE { ?s ex:age ?n }"
        )
        dataset.remove_graph(dataset.graph(EX.three).add((EX.a, EX.b, EX.c)))
        dataset.remove((None, EX.knows, EX.c))
        dataset.add((EX.c, EX.knows, EX.a))
        dataset.commit()
    ours, theirs = datasets
    assert without_blanks(cloud.putget().get()) == without_blanks(theirs.quads())
    exported = Graph().parse(data=ours.graph(EX.one).serialize(format="turtle"))
    assert isomorphic(exported, theirs.graph(EX.one))


def test_a_parsed_files_prefix_never_becomes_sparql(datasets):
    ours, _ = datasets
    before = len(list(ours.quads()))
    ours.bind("", "urn:x> DROP ALL ; PREFIX y: <urn:y", replace=True)
    ours.update("INSERT DATA { <urn:s> <urn:p> ex:o }")
    assert len(list(ours.quads())) == before + 1
