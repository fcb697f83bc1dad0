"""Encrypts the literals of chosen properties in events, so that peers cannot read them."""

import os
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from eventcloud.errors import InputError
from eventcloud.proxies.publishing.files.resume import digest
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Quad, Term, is_literal

if TYPE_CHECKING:
    from eventcloud.proxies.signing.keys import Keys

_KEY_BYTES = 32
_LIKENESS = 0.7
"""Of two properties' local names. That of hasResult and hasSimpleResult is 0.75."""


def _resume_key() -> bytes:
    """This account's key for digests of encrypted literals. It is made on first use.

    Where it cannot be kept, it is good for this run alone, and a later resume is refused.
    """
    from eventcloud.wire.security.authority import write_secret

    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    file, fresh = Path(base, "eventcloud", "resume.key"), secrets.token_bytes(_KEY_BYTES)
    with suppress(OSError):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_secret(file, fresh)
    with suppress(OSError):
        if len(kept := file.read_bytes()) == _KEY_BYTES:
            return kept
    return fresh


class Encryptor:
    """Encrypts the values of `properties`, so that only holders of the `readers` keys see them."""

    def __init__(self, properties: Collection[Term], readers: "Keys") -> None:
        from eventcloud.proxies.signing.encryption import encrypted
        from eventcloud.proxies.signing.keys import reader_keys

        if not (properties and readers):
            raise InputError("`encrypt` and the readers' keys need each other")
        self.properties = properties
        self.unseen: dict[Term, Term | None] = dict.fromkeys(properties)
        """The properties that no event has had so far, each with a like one that some have had."""
        self._readable: set[Term] = set()
        """The other properties that have had literals."""
        self._encrypted = partial(encrypted, readers=reader_keys(readers))
        self._digest_key = _resume_key()

    def running_digest(self, salt: str, earlier: str, quads: list[Quad]) -> str:
        """The digest of the literals to be encrypted, and of all before them.

        Peers store it. The key keeps them from testing guesses, and the salt from seeing that two
        files have the same literals.
        """
        for _, p, o, _ in quads:
            if p in self.properties:
                self.unseen.pop(p, None)  # what a resume skips passes only through here
                earlier = digest(f"{salt} {earlier} {o}", self._digest_key)
        return earlier

    def check(self, event: list[Quad]) -> None:
        """Raises if a value that is to be encrypted is not a literal."""
        for _, p, o, _ in event:
            if p in self.properties:
                self.unseen.pop(p, None)
                if not is_literal(o):
                    raise InputError(f"only a literal can be encrypted, and {p} has {excerpt(o)}")
            elif p not in self._readable and is_literal(o):
                self._readable.add(p)
                for given in self.unseen:
                    if SequenceMatcher(None, _name_of(given), _name_of(p)).ratio() >= _LIKENESS:
                        self.unseen[given] = p

    @property
    def misspelling(self) -> str | None:
        """A message, while the events so far lack one of the properties, and have a like one."""
        for given, like in self.unseen.items():
            if like:
                return f"{like} would stay readable: `encrypt` names {given}, which no event has"
        return None

    def encrypt(self, event: list[Quad]) -> list[Quad]:
        secret = self.properties
        return [(s, p, self._encrypted(o) if p in secret else o, g) for s, p, o, g in event]


def _name_of(term: Term) -> str:
    return re.split("[/#:]", term[:-1])[-1].lower()
