"""Checks one subscription's notifications against the keys that its subscriber trusts. No I/O.

A notification passes if its event was signed for its source, comes after the last that passed from
there, and gives its solutions when the subscriber's own query is evaluated here. One that fails
changes nothing, so a forgery cannot make the true event look like a repeat.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from eventcloud.errors import InputError, IntegrityError, QueryError, UnsupportedError
from eventcloud.limits import Limits
from eventcloud.proxies.signing.keys import Trust, trusted_keys
from eventcloud.proxies.signing.seals import Seal, verified_seal
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import at_once
from eventcloud.rdf.terms import is_iri
from eventcloud.rdf.writing import nquads
from eventcloud.sparql.continuous.construct import template_of
from eventcloud.sparql.continuous.fragments import graphs_read
from eventcloud.sparql.continuous.matching import IndexedEvent, match_event
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_subscription
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Row
from eventcloud.sparql.syntax.tree import walk
from eventcloud.wire.messages.fields import check_name
from eventcloud.wire.messages.subscribing import Evidence, Mode, StoredNotification
from eventcloud.wire.security.merkle import read_leaf, root_from

_UNREPEATABLE = "NOW", "RAND", "UUID", "STRUUID", "BNODE"


class _Accepted(NamedTuple):
    """The last event that passed from a source: its seal, and its place among the leaves."""

    signed: bytes
    seal: Seal
    place: int


class Verifier:
    """Checks notifications in the order they come. Refuses a query that it could not check."""

    def __init__(self, trust: Trust, query: str, name: str, mode: Mode, limits: Limits) -> None:
        if not isinstance(trust, Mapping) or not trust:
            raise InputError("`trust` must give at least one source's name, with its public key")
        self._keys = {check_name(each, "source"): trusted_keys(trust[each]) for each in trust}
        self._plan = plan_subscription(query, name=name, limits=limits)
        _check_query(self._plan, name)
        self._template = template_of(query, self._plan.variables)
        self._mode = mode
        self._context = QueryInputs(limits=limits)
        self._accepted: dict[str, _Accepted] = {}

    def verified(self, notification: StoredNotification) -> StoredNotification:
        """The notification with only its time and what was checked, or else `IntegrityError`."""
        if notification.source not in self._keys:
            raise IntegrityError("no key is trusted for that source")
        if not (evidence := notification.evidence):
            raise IntegrityError("it is not signed")
        before = self._accepted.get(notification.source)
        if before and before.signed == evidence.seal:
            seal = before.seal
        else:
            seal = verified_seal(
                evidence.seal, notification.source, self._keys[notification.source]
            )
        if root_from(evidence.leaf, evidence.place, seal.leaves, evidence.path) != seal.root:
            raise IntegrityError("its event is not the one that was signed")
        sequence, change = read_leaf(evidence.leaf)
        if (sequence, change.graph) != (notification.sequence, notification.graph):
            raise IntegrityError("it was signed with another sequence or graph")
        if before:
            _check_order(before, seal, evidence.place)
        rows = self._checked_rows(notification, evidence, change)
        self._accepted[notification.source] = _Accepted(evidence.seal, seal, evidence.place)
        checked = StoredNotification(
            notification.source, sequence, notification.time_ms, change.graph, rows
        )
        if self._mode == "event":
            return replace(checked, event=nquads((*each, change.graph) for each in change.added))
        return checked

    def _checked_rows(
        self, notification: StoredNotification, evidence: Evidence, change: Change
    ) -> list[Row] | None:
        """The solutions to pass on, if the signed change bears out those that were claimed."""
        own, claimed = self._solutions(change), notification.rows or []
        if self._mode == "signal":
            is_right = bool(own)
        elif evidence.extends:  # its graph may have had some of them already
            is_right = bool(claimed) and Counter(claimed) <= Counter(own)
        else:
            is_right = bool(claimed) and (claimed == own or Counter(claimed) == Counter(own))
        if not is_right:
            doubt = "; it is said to extend a graph, whose earlier quads cannot be verified"
            raise IntegrityError(
                f"the signed event does not give that match{doubt if evidence.extends else ''}"
            )
        if self._mode == "signal":
            return None
        return claimed if evidence.extends else own

    def _solutions(self, change: Change) -> list[Row]:
        evaluation = match_event(
            self._plan, IndexedEvent(change.graph, change.added), self._context
        )
        try:
            rows: list[Row] = at_once(evaluation)  # it only pauses, as it may not read the store
        except (QueryError, InputError) as error:
            raise IntegrityError(f"its match could not be checked: {error}") from None
        return self._template.productive(rows) if self._template else rows


def _check_order(before: _Accepted, seal: Seal, place: int) -> None:
    last = before.seal
    if seal == last and place == before.place:
        raise IntegrityError("it is a repeat")
    if place < before.place if seal == last else seal.last < last.first:
        raise IntegrityError("it is repeated or out of order: a later event came before it")
    overlaps = seal != last and seal.first <= last.last
    if overlaps or (seal.first == last.last + 1 and seal.previous != last.digest):
        raise IntegrityError("its source's history has forked")


def _check_query(plan: SubscriptionPlan, name: str) -> None:
    if len(plan.watched) > 1 or (
        not plan.watched and any(map(is_iri, graphs_read(plan.selection)))
    ):
        raise UnsupportedError(f"{name}: a join with a stored graph cannot be verified")
    for part in walk(plan.selection):
        if part in (("$_source",), ("$_time",)):
            raise UnsupportedError(f"{name}: ?_source and ?_time cannot be verified")
        if isinstance(part, tuple | list) and part and part[0] in _UNREPEATABLE:
            raise UnsupportedError(f"{name}: {part[0]}() differs each time, and cannot be verified")
