from hypothesis import given, settings
from hypothesis import strategies as st

from eventcloud.rdf.terms import XSD, literal
from eventcloud.sparql.expressions.times import parse_as
from eventcloud.sparql.magnitude import magnitude

years = st.integers(0, 9999) | st.integers(1969, 2100)
fields = st.tuples(years, *(st.integers(0, most) for most in (13, 32, 25, 60, 60)))
fractions = st.from_regex(r"(\.[0-9]{1,7})?", fullmatch=True)
zones = st.sampled_from(["Z", "+01:00", "-13:59", "+14:00", "+14:01", ""])


@settings(derandomize=True, deadline=None, max_examples=1000)
@given(fields, fractions, zones)
def test_the_fast_path_for_times_agrees_with_the_exact_one(numbers, fraction, zone):
    lexical = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*numbers) + fraction + zone
    moment = parse_as("dateTime", lexical)
    assert magnitude(literal(lexical, XSD + "dateTime")) == (moment and float(moment.epoch_s))
