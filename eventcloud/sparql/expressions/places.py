"""GeoSPARQL's distance and simple-feature relations, on WKT. Shapely and pyproj do the geometry.

Every shape is first brought to longitude and latitude. Relations are then decided on that plane, as
the standard says, and distances are measured on the WGS 84 ellipsoid.
"""

import math
import re
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from eventcloud.errors import QueryError
from eventcloud.rdf import terms
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import XSD_STRING, Term, iri
from eventcloud.sparql.expressions.values import ExpressionError

_GEOF, _UOM, _UNIT = (COMMON_PREFIXES[name] for name in ("geof", "uom", "unit"))
_DATATYPES = COMMON_PREFIXES["geo"] + "wktLiteral", XSD_STRING
_WKT = re.compile(r"\s*(?:<([^<>]*)>)?(.*)", re.DOTALL)
_EPSG = re.compile(r"https?://www\.opengis\.net/def/crs/EPSG/0/([0-9]{1,6})")
_CRS84 = re.compile(r"https?://www\.opengis\.net/def/crs/OGC/1\.3/CRS84")
_DEEPEST = 100
_RADIAN_M = 6_371_008.8
_METRES = {
    **dict.fromkeys([f"{_UOM}metre", f"{_UOM}meter", f"{_UNIT}M"], 1.0),
    **dict.fromkeys([f"{_UOM}kilometre", f"{_UOM}kilometer", f"{_UNIT}KiloM"], 1000.0),
    **dict.fromkeys([f"{_UOM}degree", f"{_UNIT}DEG"], math.radians(_RADIAN_M)),
    **dict.fromkeys([f"{_UOM}radian", f"{_UNIT}RAD"], _RADIAN_M),
    f"{_UNIT}MI": 1609.344,
    f"{_UNIT}FT": 0.3048,
}
_RELATIONS = "equals disjoint intersects touches crosses within contains overlaps"

DISTANCE = iri(f"{_GEOF}distance")


@cache
def _libraries() -> tuple[Any, Any]:
    try:
        import pyproj
        import shapely
    except ImportError:
        raise QueryError("geof: needs an extra on the peers: pip install '.[geo]'") from None
    return shapely, pyproj


def distance(one: Term, other: Term, unit: Term = f"<{_UOM}metre>") -> float:
    """Between their nearest points."""
    (shapely, _), shapes = _libraries(), (_shape(one), _shape(other))
    name = terms.split_literal(unit)[0] if terms.is_literal(unit) else unit[1:-1]
    if name not in _METRES:
        raise QueryError(f"geof:distance knows no unit {unit[:200]}; use uom:metre or unit:KiloM")
    if any(each.is_empty for each in shapes):
        raise ExpressionError
    if any(each.geom_type != "Point" for each in shapes):
        if _relation("intersects", one, other):
            return 0.0
        start, end = _nearest(*shapes)
    else:
        start, end = shapely.get_coordinates(shapes).tolist()
    return float(_ellipsoid().inv(*start, *end)[2]) / _METRES[name]


def _nearest(*shapes: Any) -> list[list[float]]:
    """Found on a map that is true to scale around the smaller shape."""
    (shapely, _), ellipsoid = _libraries(), _ellipsoid()
    centre = min(shapes, key=lambda each: each.envelope.length).centroid

    def to_map(longitudes: Any, latitudes: Any) -> Any:
        around = 0 * longitudes + centre.x, 0 * latitudes + centre.y
        azimuths, _, metres = ellipsoid.inv(*around, longitudes, latitudes)
        return metres * math.e ** (1j * math.pi / 180 * azimuths)

    def mapped(shape: Any) -> Any:
        shape = shapely.segmentize(shape, max(shape.length / 500, 1e-3))  # edges bend on that map
        points = to_map(*shapely.get_coordinates(shape).T)
        return shapely.set_coordinates(shape, points.view(float).reshape(-1, 2))

    ends = shapely.get_coordinates(shapely.shortest_line(*map(mapped, shapes))).tolist()
    polar = (
        (math.degrees(math.atan2(east, north)), math.hypot(north, east)) for north, east in ends
    )
    return [list(ellipsoid.fwd(centre.x, centre.y, *each)[:2]) for each in polar]


def _relation(name: str, one: Term, other: Term) -> bool:
    shapely, _ = _libraries()
    try:
        return bool(getattr(shapely, name)(_shape(one), _shape(other)))
    except shapely.errors.GEOSException:  # a ring that crosses itself, say
        raise ExpressionError from None


RELATIONS: dict[Term, Callable[[Term, Term], bool]] = {
    iri(f"{_GEOF}sf{name.title()}"): partial(_relation, name) for name in _RELATIONS.split()
}


@cache
def _ellipsoid() -> Any:
    return _libraries()[1].Geod(ellps="WGS84")


@lru_cache(maxsize=1024)
def _shape(term: Term) -> Any:
    shapely, _ = _libraries()
    text, datatype, _ = terms.split_literal(term) if terms.is_literal(term) else ("", "", "")
    parts = _WKT.fullmatch(text)
    if datatype not in _DATATYPES or not parts or text.upper().count("COLLECTION") > _DEEPEST:
        raise ExpressionError
    try:
        shape = shapely.force_2d(shapely.from_wkt(parts[2].strip() or "POINT EMPTY"))
    except (shapely.errors.GEOSException, NotImplementedError):
        raise ExpressionError from None
    if parts[1] and not _CRS84.fullmatch(parts[1]):
        points = shapely.get_coordinates(shape)
        points[:, 0], points[:, 1] = _transformer(parts[1]).transform(*points.T)
        shape = shapely.set_coordinates(shape, points)
    if not (abs(shapely.get_coordinates(shape)) <= (360, 90)).all():
        raise ExpressionError
    return shape


@lru_cache(maxsize=32)
def _transformer(system: str) -> Any:
    """It takes coordinates in the system's own order, which for EPSG 4326 is latitude first."""
    pyproj = _libraries()[1]
    if not (code := _EPSG.fullmatch(system)):
        raise ExpressionError
    try:
        return pyproj.Transformer.from_crs(f"EPSG:{code[1]}", "OGC:CRS84")
    except pyproj.exceptions.ProjError:
        raise ExpressionError from None
