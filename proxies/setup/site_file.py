"""Reads the TOML file that sets up a site. Every error names the key that it is about."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from msgspec import ValidationError, convert

from eventcloud.errors import InputError
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import excerpt, faults_in
from eventcloud.wire.messages.setup import MOST_SETUP_BYTES
from eventcloud.wording import field_and_cause

SECTIONS = "settings", "contexts", "templates", "shapes", "bridges", "subscriptions", "expire"
_NAMES_A_FILE = re.compile(r"@(?!(?:prefix|base)\s)[^\n]+")
_LIKE_A_FILE = re.compile(r"[^\s{}<>]+\.(?:ttl|trig|rq|sparql|jsonld|json|toml)")


def key_of(*names: str) -> str:
    """As TOML spells it."""
    return ".".join(n if re.fullmatch(r"[\w-]+", n, re.ASCII) else f'"{excerpt(n)}"' for n in names)


class KeyedError(InputError):
    """Its message begins with a key."""


@contextmanager
def at(key: str) -> Iterator[None]:
    """Puts the key before the errors raised inside, unless they have one already."""
    try:
        yield
    except KeyedError:
        raise
    except InputError as error:
        is_named = str(error).startswith((f"{key}:", f"{key},"))
        raise KeyedError(error if is_named else f"{key}: {error}") from None


def checked(value: object, kind: Any) -> Any:
    try:
        return convert(value, kind)
    except ValidationError as error:
        raise InputError(field_and_cause(error)[1].replace("`object`", "`table`")) from None


def table_of(value: object, key: str, known: Collection[str]) -> dict[str, Any]:
    """A table whose keys are all known. A dash in one counts as an underscore."""
    with at(key or "the file"):
        given: dict[str, Any] = checked(value, dict[str, Any])
    table: dict[str, Any] = {}
    for written, each in given.items():
        with at(f"{key}.{key_of(written)}".removeprefix(".")):
            if (name := written.replace("-", "_")) not in known:
                meant = [f"did you mean {n}?" for n in get_close_matches(name[:99], known, 1)]
                raise InputError(
                    f"there is no such key; {next(iter(meant), 'there are ' + ', '.join(known))}"
                )
            if name in table:
                raise InputError("it is given twice")
            table[name] = each
    return table


@dataclass(frozen=True)
class SiteFile:
    """A parsed file. Only one that has a `folder` may refer to files, or to the environment."""

    sections: dict[str, Any]
    folder: Path | None

    @classmethod
    def read(cls, path: Path) -> "SiteFile":
        return cls.of_bytes(decoding.chunks_of_file(path), str(path), path.absolute().parent)

    @classmethod
    def of_bytes(cls, chunks: Iterable[bytes], name: str, folder: Path | None) -> "SiteFile":
        text = _text_of(chunks, name)
        try:
            found = tomllib.loads(_with_line_feeds(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{name} is not valid TOML: {error}") from None
        return cls(table_of(found, "", SECTIONS), folder)

    def entries(self, section: str) -> Iterator[tuple[str, str, Any]]:
        """Each name in a section, with its key and its value."""
        with at(section):
            table: dict[str, Any] = checked(self.sections.get(section, {}), dict[str, Any])
        return ((name, key_of(section, name), value) for name, value in table.items())

    def text(self, value: object, key: str) -> str:
        """A text that is given in place, or as @FILE. It ends with one line break."""
        with at(key):
            text: str = checked(value, str)
            if _NAMES_A_FILE.fullmatch(text):
                text = _text_of(decoding.chunks_of_file(path := self.path(text)), str(path))
            elif _LIKE_A_FILE.fullmatch(text):
                raise InputError(f'to read it from a file, write "@{excerpt(text)}"')
            if not text.strip():
                raise InputError("it is empty")
            return _with_line_feeds(text).rstrip() + "\n"

    def path(self, value: object) -> Path:
        name: str = checked(value, str)
        if self.folder is None:
            raise InputError("over HTTP nothing is read from a file; give its text in place")
        if not name.isprintable():
            raise InputError(r"it is no file's name; write / in place of a backslash")
        return self.folder / os.path.expanduser(name.removeprefix("@"))

    def reference(self, table: Mapping[str, Any], name: str, key: str) -> dict[str, str]:
        """Where the secret `name` is to be found: as NAME_env, as NAME_file, or nowhere."""
        given = [each for each in (name, f"{name}_env", f"{name}_file") if each in table]
        for each in given:
            with at(f"{key}.{each}"):
                value: str = checked(table[each], str)
                if len(given) > 1:
                    raise InputError(f"it cannot be combined with {given[1]}")
                if each.endswith("_env"):
                    if not re.fullmatch(r"[A-Za-z_]\w{0,199}", value, re.ASCII):
                        raise InputError("it must be the name of an environment variable")
                    return {each: value}
                if each == name and not value.startswith("@"):
                    raise InputError(
                        f"a secret is never written here; use {name}_env or {name}_file"
                    )
                return {
                    f"{name}_file": value if Path(value).is_absolute() else str(self.path(value))
                }
        return {}


def _text_of(chunks: Iterable[bytes], name: str) -> str:
    with faults_in(name):
        return decoding.whole_text(chunks, MOST_SETUP_BYTES, "8 MiB")


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
