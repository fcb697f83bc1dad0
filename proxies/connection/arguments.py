"""Refuses arguments of the wrong type, which would otherwise fail far from the call."""

from collections.abc import Mapping
from math import isnan
from numbers import Real
from os import PathLike
from pathlib import Path
from types import UnionType

from eventcloud.errors import InputError


def check_type(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """Raises unless the value is of that kind. The error omits the value, which may be a secret."""
    if not isinstance(value, kind):
        raise InputError(f"`{name}` must be {wanted}, not {type(value).__name__}")


def check_path(name: str, path: object) -> None:
    check_type(name, path, str | PathLike | None, "a path")


def as_path(name: str, path: str | PathLike[str]) -> Path:
    check_type(name, path, str | PathLike, "a path")
    return Path(path)


def check_sparql(name: str, text: object, base: object = None) -> None:
    if isinstance(text, PathLike):
        raise InputError(f"`{name}` must be SPARQL text, not a path; pass path.read_text()")
    check_type(name, text, str, "SPARQL text")
    check_type("base", base, str | None, "an IRI as a string")


def check_reading(format: object, base: object, contexts: object, encode_iris: object) -> None:
    """Checks the arguments that say how to parse RDF."""
    if format is not None and type(format) is not str:  # this is on the path of every publication
        check_type("format", format, str, 'a name such as "turtle"')
    if base is not None:
        check_type("base", base, str, "an IRI as a string")
    if contexts is not None:
        check_type("contexts", contexts, Mapping, "a dict of JSON-LD contexts by URL")
    if encode_iris is not False:
        check_type("encode_iris", encode_iris, bool, "True or False")


def check_seconds(name: str, seconds: float) -> None:
    if type(seconds) is not float:
        check_type(name, seconds, Real, "a number of seconds")
    if isnan(seconds):
        raise InputError(f"`{name}` must be a number of seconds, not NaN")


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and type(timeout) is not int:  # checking for `Real` is slow
        check_seconds("timeout", timeout)
