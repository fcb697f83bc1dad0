"""Reads a context as people declare it: a TOML or JSON file, such text, a dict, or unit names."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Struct, ValidationError, convert

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import CONTEXT_BYTES
from eventcloud.rdf.decoding import chunks_of_file, whole_text
from eventcloud.rdf.faults import excerpt, faults_in

Declared: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
"""The argument `context`: a party's units, time zone and terms. `contexts` is for JSON-LD."""


class ValueRule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An entry of `values`: the unit of a predicate's values, where the subject fits `when`."""

    unit: str
    predicate: str | list[str] = "sosa:hasSimpleResult"
    when: dict[str, str | list[str]] = {}
    function: Any = None


class Declaration(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A context as the user wrote it, checked for its shape only."""

    units: str | list[str] = []
    timezone: str = ""
    currency: str = ""
    prefixes: dict[str, str] = {}
    terms: dict[str, str] = {}
    rates: dict[str, str] = {}
    values: list[ValueRule] = []


def listed(some: str | list[str]) -> list[str]:
    return [some] if isinstance(some, str) else some


def declaration_of(given: Declared) -> Declaration:
    """Reads and checks a context.

    Text that is a file's name, or looks like one, is read as a file.
    """
    if isinstance(given, str) and _is_path(given):
        given = Path(given)
    if isinstance(given, os.PathLike):
        return _checked(_read(Path(given)), f"{given}")
    return _checked(parse(given) if isinstance(given, str) else given, "the context")


def _is_path(text: str) -> bool:
    if "\n" in text or text.lstrip().startswith("{"):
        return False
    return os.path.isfile(text) or text.lower().endswith((".toml", ".json"))


def parse(text: str, name: str = "the context") -> dict[str, Any]:
    """Parses JSON, TOML or a list of units. It never reads a file, so the text may be anyone's."""
    if len(text) > CONTEXT_BYTES:
        raise LimitError(f"{name} is past the limit of {CONTEXT_BYTES} bytes")
    if name == "the context" and not {"{", "=", "\n"} & set(text):
        return {"units": [unit.strip() for unit in text.split(",")]}
    is_json = text.lstrip().startswith("{") or name.lower().endswith(".json")
    try:
        found: dict[str, Any] = (
            json.loads(text, object_pairs_hook=_once_each) if is_json else tomllib.loads(text)
        )
        json.dumps(found, default=str, ensure_ascii=False).encode()  # refuses a lone surrogate
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    return found


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value:
            raise ValueError(f"{excerpt(key)!r} is given twice")
    return found


def _read(path: Path) -> dict[str, Any]:
    with faults_in(f"cannot read the context {path}"):
        text = whole_text(chunks_of_file(path), CONTEXT_BYTES, f"{CONTEXT_BYTES}-byte")
    if not text.strip():
        raise InputError(f"{path} is empty; a context that declares nothing is {{}}")
    return parse(text.replace("\r\n", "\n").replace("\r", "\n"), str(path))


def _checked(plain: object, name: str) -> Declaration:
    try:
        declaration = convert(plain, Declaration)
    except ValidationError as error:
        cause = str(error)[:200].replace("$.", "")
        if "unknown field" in cause:
            kind = ValueRule if " - at " in cause else Declaration
            cause += f"; there are {', '.join(kind.__struct_fields__)}"
        raise InputError(f"{name}: {cause}") from None
    if not all(each.function is None or callable(each.function) for each in declaration.values):
        raise InputError(f"{name}: a function must be a Python callable")
    return declaration
