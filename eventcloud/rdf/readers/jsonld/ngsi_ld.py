"""NGSI-LD (ETSI GS CIM 009), whose entities are JSON-LD under a core context that goes unsaid.

`CORE` has that context's terms for entities and notifications. Those of the management API are left
to its default vocabulary.
"""

import re
from typing import Any

from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.readers.jsonld.syntax import listed

CORE_URL = re.compile(
    r"https?://uri\.etsi\.org/ngsi-ld/v1/ngsi-ld-core-context(-v[0-9.]+)?\.jsonld"
)

_OWN, _GEOJSON = COMMON_PREFIXES["ngsi-ld"], "https://purl.org/geojson/vocab#"
_IMPLIED = f"{_OWN}v1/ngsi-ld-core-context.jsonld"
_ATTRIBUTES = [f"{kind}Property" for kind in ("", "Geo", "Json", "Language", "List", "Vocab")]
_ATTRIBUTES += "Relationship", "ListRelationship"
_PLAIN = "Date DateTime Time TemporalProperty Notification data entity location observationSpace"
_PLAIN += " operationSpace scope status unitCode"
_GEOMETRIES = "Point MultiPoint LineString MultiLineString Polygon MultiPolygon GeometryCollection"
_TIMES = "observedAt", "createdAt", "modifiedAt", "deletedAt", "notifiedAt", "expiresAt"
_TYPED = {"object": "@id", "objectType": "@vocab", "vocab": "@vocab"}
_LISTS = "valueList", "objectList", "values", "objects"


def _having(name: str) -> str:
    return f"{_OWN}has{name[0].upper()}{name[1:]}"


CORE: dict[str, Any] = {
    "@version": 1.1,
    "@vocab": f"{_OWN}default-context/",
    "ngsi-ld": _OWN,
    "geojson": _GEOJSON,
    "id": "@id",
    "type": "@type",
    **{name: _OWN + name for name in (*_ATTRIBUTES, *_PLAIN.split())},
    **{name: _GEOJSON + name for name in (*_GEOMETRIES.split(), "geometry")},
    **{name: {"@id": _GEOJSON + name, "@container": "@list"} for name in ("coordinates", "bbox")},
    **{name: COMMON_PREFIXES["dcterms"] + name for name in ("title", "description")},
    **{name: {"@id": _OWN + name, "@type": f"{_OWN}DateTime"} for name in _TIMES},
    **{n: {"@id": _OWN + n, "@type": "@id"} for n in ("datasetId", "instanceId", "subscriptionId")},
    **{name: _having(name) for name in ("value", "previousValue")},
    **{name: {"@id": _having(name), "@type": kind} for name, kind in _TYPED.items()},
    **{name: {"@id": _having(name), "@container": "@list"} for name in _LISTS},
    "languageMap": {"@id": _having("languageMap"), "@container": "@language"},
    "json": {"@id": f"{_OWN}hasJSON", "@type": "@json"},
}


def with_core_context(node: Any) -> Any:
    """The node, with the core context if it is an entity that does not name that.

    In the normalised form the core comes last, as the standard says. An entity of plain keys and
    values is known only by its id, so its own context has the last word.
    """
    if not isinstance(node, dict) or "type" not in node or not isinstance(node.get("id"), str):
        return node
    own = listed(node.get("@context", []))
    if any(isinstance(each, str) and CORE_URL.fullmatch(each) for each in own):
        return node
    values = (each for value in node.values() for each in listed(value) if isinstance(each, dict))
    if any(each.get("type") in _ATTRIBUTES for each in values):
        return node | {"@context": [*own, _IMPLIED]}
    return node | {"@context": [_IMPLIED, *own]} if node["id"].startswith("urn:ngsi-ld:") else node
