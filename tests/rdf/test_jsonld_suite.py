"""The W3C's JSON-LD to RDF tests, read from ../shared.

A valid document gives exactly its quads, unless one of the policies in docs/reference/formats.md
refuses it.
"""

import json
from pathlib import Path

import pyoxigraph
import pytest

from eventcloud.errors import InputError
from eventcloud.rdf.reading import Document
from eventcloud.rdf.writing import nquads
from tests.sparql.w3c import SUITE as SPARQL_SUITE

SUITE = Path(SPARQL_SUITE).parent / "json-ld"
pytestmark = pytest.mark.skipif(not SUITE.is_dir(), reason="needs ../shared/data/w3c/json-ld")

POLICIES = {
    "no @context defines the key": "c014 c018 e003 e016 e059 e060 e065 e077 pr06 pr19 pr36 pr38",
    "is not a keyword": "e119 pr34 pr35",
    "is not an IRI": "e122",
    "is a relative IRI": "li14",
    "is not a valid IRI": "e111 e112 li12 wf01 wf02 wf03 wf04 wf07",
    "is not a language tag": "wf05",
    "it is a blank node": "0118 e038 e068 e075",
    "belongs to no property": "e045 e046 e047",
    "@direction": "di01 di02 di03 di04 di05 di06 di09 di10 di11 di12",
    "a term that is itself an IRI": "e026 e071",  # valid only in JSON-LD 1.0
}
REFUSALS = {f"#t{name}": cause for cause, names in POLICIES.items() for name in names.split()}


def canonical(text):
    dataset = pyoxigraph.Dataset(pyoxigraph.parse(text, pyoxigraph.RdfFormat.N_QUADS))
    dataset.canonicalize(pyoxigraph.CanonicalizationAlgorithm.UNSTABLE)
    return set(dataset)


def fault_of(test, root, contexts):
    options = test.get("option", {})
    base = options.get("base", root + test["input"])
    document = Document.from_path(SUITE / test["input"], base=base, contexts=contexts)
    try:
        quads, refusal = list(document.quads()), ""
    except InputError as error:
        quads, refusal = [], str(error)
    if "expectErrorCode" in test:
        is_valid_now = "json-ld-1.0" in (options.get("specVersion"), options.get("processingMode"))
        return "" if refusal or is_valid_now else "an invalid document passes"
    if test["@id"] in REFUSALS:
        return "" if REFUSALS[test["@id"]] in refusal else f"not refused by its policy: {refusal}"
    if refusal or "expect" not in test:
        return refusal
    expected = canonical((SUITE / test["expect"]).read_text())
    return "" if canonical(nquads(quads)) == expected else "wrong quads"


def test_the_whole_suite():
    manifest = json.loads((SUITE / "toRdf-manifest.jsonld").read_text())
    root, tests = manifest["baseIri"], manifest["sequence"]
    contexts = {f"{root}{file.relative_to(SUITE)}": file for file in SUITE.rglob("*.jsonld")}
    assert len(tests) > 450
    faults = {test["@id"]: fault_of(test, root, contexts) for test in tests}
    assert {name: fault for name, fault in faults.items() if fault} == {}
