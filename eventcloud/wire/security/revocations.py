"""The peer certificates that a process knows to be revoked.

They share the cloud's list of revocations with tokens, and that list only grows. An entry is a
certificate's id, or `CERTIFICATE/PEER`. The second is for a certificate that an evicted peer shared
with others: only the peers that such entries name may go on using it.
"""

import re
from collections.abc import Iterable

from eventcloud.waiting import Signal

CERTIFICATE_ID = re.compile(r"[0-9a-f]{40}")
_ENTRY = re.compile(rf"{CERTIFICATE_ID.pattern}(/\w{{1,32}})?")


def certificate_id(serial_number: int) -> str:
    """A certificate's id: its serial number, which is random and, unlike the file, cannot be
    altered.
    """
    return f"{serial_number:040x}"


def keeping_entry(certificate: str, peer: str) -> str:
    """The entry that lets this peer keep a certificate that it shared with an evicted one."""
    return f"{certificate}/{peer}"


class RevokedCertificates:
    """A set of such entries, which only grows. `changed` is notified when it does."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.changed = Signal()
        self._entries: set[str] = set()
        self._restricted: set[str] = set()
        self.learn(entries)

    @property
    def entries(self) -> tuple[str, ...]:
        return tuple(sorted(self._entries))

    def learn(self, entries: Iterable[str]) -> bool:
        """Adds entries, and returns whether any was new. The ids of tokens are ignored."""
        new = set(filter(_ENTRY.fullmatch, entries)) - self._entries
        if new:
            self._entries |= new
            self._restricted.update(entry.partition("/")[0] for entry in new if "/" in entry)
            self.changed.notify()
        return bool(new)

    def refusal(self, certificate: str, peer: str = "") -> str:
        """Why the certificate is refused, or "". `peer` is its holder's id, if that is a peer."""
        if certificate in self._entries:
            return revoked_text(certificate)
        is_kept = keeping_entry(certificate, peer) in self._entries
        if peer and certificate in self._restricted and not is_kept:
            return f"certificate {certificate} admits no new peer, since an evicted one has it"
        return ""


def revoked_text(certificate: str) -> str:
    return f"certificate {certificate} has been revoked"
