import random
from decimal import Decimal
from fractions import Fraction

import pytest

from eventcloud.errors import InputError
from eventcloud.proxies.contexts.compiling import mapping_between
from eventcloud.proxies.contexts.declaration import declaration_of
from eventcloud.proxies.contexts.units import Units
from eventcloud.rdf.terms import XSD, literal, split_literal
from eventcloud.rdf.user_terms import parse_term
from eventcloud.sparql.continuous.contexts.quantities import converted, in_zone
from eventcloud.sparql.continuous.contexts.subscriber_view import stored_guard
from eventcloud.sparql.continuous.contexts.usual_units import IRIS

VALUE = parse_term("sosa:hasSimpleResult", "predicate")
unit = Units([("USD", "0.92 EUR"), ("EUR", "160 JPY"), ("crate", "12 kg")]).named


def term(text):
    return parse_term(text, "object")


def mapping(own, common=None, publishes=False):
    return mapping_between(declaration_of(own), declaration_of(common or {}), publishes=publishes)[
        0
    ]


def seen(through, *pairs):
    return [o for _, _, o in through.convert([("<urn:s>", term(p), term(o)) for p, o in pairs])]


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        ("27", "degC", "°F", "80.6"),
        ("2e+01", "om:degreeCelsius", "unit:DEG_F", "68"),
        ('"21.1"^^xsd:float', "celsius", "fahrenheit", "69.98"),
        ("0", "K", "degC", "-273.15"),
        ("10", "delta_degC", "delta_degF", "18"),
        ("1", "mph", "km/h", "1.609344"),
        ("1", "kWh", "MJ", "3.6"),
        ("1", "%", "ppm", "10000"),
        ("10", "USD", "JPY", "1472"),
        ("2", "crate", "g", "24000"),
    ],
)
def test_conversions_are_exact(value, source, target, expected):
    assert converted(term(value), unit(source), unit(target)) == term(expected)


@pytest.mark.parametrize(
    ("own", "common"), [("degF", "degC"), ("degF", "K"), ("km/h", "m/s"), ("Pa", "psi")]
)
def test_a_round_trip_gives_back_what_was_published(own, common):
    rng = random.Random(1)
    numbers = [
        Decimal(rng.randrange(-(10**9), 10**9)).scaleb(-rng.randrange(9)) for _ in range(500)
    ]
    for number in map(Decimal, [*range(-50, 130), *numbers]):
        stored = converted(literal(f"{number:f}", XSD + "decimal"), unit(own), unit(common))
        assert Decimal(split_literal(converted(stored, unit(common), unit(own)))[0]) == number


def test_every_named_unit_is_known_to_pint():
    assert all(Fraction(unit(name).factor) > 0 and unit(name).iris for name in IRIS)


def test_a_stated_unit_is_rewritten_in_its_own_vocabulary_and_others_are_left_alone():
    fahrenheit = mapping("degF")
    for predicate, before, after in [
        ("om:hasUnit", "om:degreeCelsius", ["80.6", "om:degreeFahrenheit"]),
        ("qudt:unit", "unit:DEG_C", ["80.6", "unit:DEG_F"]),
        ("qudt:hasUnit", "unit:DEG_F", ["27.0", "unit:DEG_F"]),
        ("om:hasUnit", "om:lux", ["27.0", "om:lux"]),
    ]:
        found = seen(fahrenheit, ("qudt:numericValue", "27.0"), (predicate, before))
        assert found == list(map(term, after))


def test_a_publisher_states_the_unit_that_no_common_rule_would_tell():
    publisher = mapping({"values": [{"unit": "degF"}]}, "degC", publishes=True)
    assert seen(publisher, (VALUE, "68")) == [term("20"), term("unit:DEG_C")]


@pytest.mark.parametrize(
    ("own", "common", "pairs", "cause"),
    [
        ({"values": [{"unit": "degF"}]}, {}, [(VALUE, "1")], "no unit to convert degF to"),
        ({"values": [{"unit": "degF"}]}, "degC", [(VALUE, '"warm"')], "not a number"),
        ("degF", "degC", [(VALUE, "80")], "no `values` rule"),
        ({}, {"values": [{"unit": "K"}]}, [(VALUE, "1"), ("qudt:unit", "unit:X")], "X> to K"),
        ({}, {"values": [{"unit": "K"}]}, [(VALUE, "1"), ("qudt:unit", "unit:M")], "M> to K"),
        ({}, "EUR", [("schema:price", "1"), ("schema:priceCurrency", '"SEK"')], "no rate"),
    ],
)
def test_an_impossible_conversion_is_an_error(own, common, pairs, cause):
    with pytest.raises(InputError, match=cause):
        seen(mapping(own, common, publishes=True), *pairs)


def test_a_guard_lets_through_what_passes_in_any_unit():
    _, low, high = stored_guard(mapping("degF"), (VALUE, 68.0, 80.0))
    assert 19.9 < low <= 20
    assert 539.67 <= high < 540  # in degrees Rankine


@pytest.mark.parametrize(
    ("local", "cause"), [("2017-10-29T02:30:00", "twice"), ("2017-03-26T02:30:00", "not occur")]
)
def test_a_local_time_when_the_clocks_change_is_refused(local, cause):
    with pytest.raises(InputError, match=cause):
        in_zone(literal(local, XSD + "dateTime"), "Europe/Berlin", "")


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"unit": "degF"}, "unknown field `unit`; there are units"),
        ("furlongs per blink", "is unknown"),
        ("m**9**9**9", "is unknown"),
        ("F", "write degF"),
        ("dBm", "no exact factor"),
        ("degF, degC", "measure the same thing"),
        ({"timezone": "../Berlin"}, "time zone"),
        ({"currency": "kg"}, "such as EUR"),
        ({"rates": {"USD": "0,92 EUR"}}, "must be like"),
        ({"values": [{"unit": "K", "function": abs}]}, "only a publisher"),
        ('{"units": "K", "units": "m"}', "given twice"),
        ("missing.toml", "cannot read"),
    ],
)
def test_a_bad_declaration_names_its_fault(declared, cause):
    with pytest.raises(InputError, match=cause):
        mapping(declared)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    (tmp_path / "mine").write_bytes('units = ["°F"]\r\n'.encode(encoding))
    assert declaration_of(str(tmp_path / "mine")).units == ["°F"]


def test_a_rate_builds_on_one_that_comes_later_but_not_on_itself():
    units = Units([("load", "10 ton"), ("ton", "1000 kg")])
    assert Fraction(units.named("load").factor) == 10_000 * Fraction(units.named("kg").factor)
    with pytest.raises(InputError, match="builds on itself"):
        Units([("crate", "2 pallet"), ("pallet", "3 crate")])
