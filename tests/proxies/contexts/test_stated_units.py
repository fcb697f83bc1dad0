"""A stated unit is converted, or is of another quantity, or is reported."""

import pytest

from eventcloud.errors import InputError
from tests.proxies.contexts.test_mappings import VALUE, mapping, seen, term


def stated(context, value, unit, predicate="qudt:hasUnit"):
    return seen(mapping(context), (VALUE, value), (predicate, unit))


@pytest.mark.parametrize(
    "case",
    [
        "km/h 500 unit:CentiM-PER-SEC 18 unit:KiloM-PER-HR",
        "km/h 500 <https://qudt.org/vocab/unit/CentiM-PER-SEC> 18 unit:KiloM-PER-HR",
        "kg 10 om:poundAvoirdupois 4.5359237 om:kilogram",
        "lb 4.5359237 om:kilogram 10 om:poundAvoirdupois",
        "oz 1 om:poundAvoirdupois 16 om:ounceAvoirdupois",
        "kg/m**3 5 om:gramPerLitre 5 om:kilogramPerCubicmetre",
        "mg/m**3 1 om:gramPerCubicmetre 1000 om:milligramPerCubicmetre",
        "ug/m**3 1 om:milligramPerCubicmetre 1000 unit:MicroGM-PER-M3",
        "m**3/hour 1 om:cubicMetrePerSecond-Time 3600 unit:M3-PER-HR",
        "kVA 5000 unit:VA 5 unit:KiloVA",
        "kVA 2 unit:MegaV-A 2000 unit:KiloVA",
        "kvarh 2 unit:MegaV-A_Reactive-HR 2000 unit:KiloVAR-HR",
        "N*m 2 unit:KiloN-M 2000 unit:N-M",
        "uSv/hour 1 unit:MilliSV-PER-HR 1000 unit:MicroSV-PER-HR",
        "degF 20000 unit:MilliDEG_C 68 unit:DEG_F",
        "degC 16 om:degreeReaumur 20 om:degreeCelsius",
        "unit:DEG_F-PER-HR 1 unit:DEG_C-PER-MIN 108 unit:DEG_F-PER-HR",
        "byte 2 unit:KibiBYTE 2048 unit:BYTE",
        "Hz 120 unit:NUM-PER-MIN 2 unit:HZ",
        "gauss 50 unit:MicroT 0.5 <urn:x-eventcloud:unit:gauss>",
        "psi 7 unit:LB_F-PER-IN2 7 unit:PSI",
        "kW,kVA 5000 unit:VA 5 unit:KiloVA",
        "% 5 unit:NUM 5 unit:NUM",
        "degF 7 unit:PH 7 unit:PH",
        "degF 7 unit:CCY_EUR-PER-KiloW-HR 7 unit:CCY_EUR-PER-KiloW-HR",
        "degF 7 om:SwedishKrona 7 om:SwedishKrona",
    ],
)
def test_a_unit_is_derived_from_its_name(case):
    context, value, unit, *expected = case.split()
    assert stated(context, value, unit) == list(map(term, expected))


def test_a_unit_code_is_converted_unless_it_tells_what_a_price_is_for():
    assert stated("degF", "20", '"CEL"', "schema:unitCode") == [term("68"), '"FAH"']
    price = ("schema:price", "4"), ("schema:priceCurrency", '"EUR"'), ("schema:unitCode", '"KGM"')
    dollars = mapping({"units": ["lb"], "currency": "USD", "rates": {"USD": "0.8 EUR"}})
    assert seen(dollars, *price) == [term("5"), '"USD"', '"KGM"']


@pytest.mark.parametrize(
    ("context", "unit", "cause"),
    [
        ("km/h", "<urn:furlongs-a-fortnight>", "<urn:furlongs-a-fortnight> is unknown"),
        ("km/h", "unit:SpeedOfLight", "SpeedOfLight> is unknown"),
        ("km/h", '"km per hour"', "is unknown"),
        ("km/h", "unit:BFT", "no fixed factor"),
        ("mW", "unit:DeciB-MilliW", "no fixed factor"),
        ("day", "om:month", "no fixed factor"),
        ("kVA", "unit:W", "measures something else than kVA"),
        ("kW", "unit:KiloVAR", "measures something else than kW"),
        ("kWh", "unit:N-M", "measures something else than kWh"),
        ("Hz", "unit:BQ", "measures something else than Hz"),
    ],
)
def test_a_unit_that_cannot_be_converted_is_reported(context, unit, cause):
    with pytest.raises(InputError, match=cause):
        stated(context, "500", unit)


def test_rates_can_define_a_unit_by_its_iri():
    context = {"units": "kg", "prefixes": {"my": "urn:my:"}}
    context["rates"] = {"my:sack": "25 kg", "my:tick": "1 count"}
    assert stated(context, "2", "<urn:my:sack>") == [term("50"), term("unit:KiloGM")]
    assert stated(context, "2", "<urn:my:tick>") == [term("2"), "<urn:my:tick>"]


def test_a_rule_holds_for_either_spelling_of_schema_org():
    rule = {"predicate": "schema:weight", "when": {"a": "schema:Product"}, "unit": "kg"}
    pairs = ("rdf:type", "<http://schema.org/Product>"), ("<http://schema.org/weight>", "2")
    assert seen(mapping("g", {"values": [rule]}), *pairs)[1] == term("2000")
    publisher = mapping({"terms": {"schema:weight": "urn:mass"}}, publishes=True)
    assert (
        publisher.convert([("<urn:s>", "<http://schema.org/weight>", '"2"')])[0][1] == "<urn:mass>"
    )
