"""Inspecting and operating a cloud: its status, sources, subscriptions, settings and peers.

Python, the command line and the gateway all call these functions. Most answers are plain data, in
the form that the commands print with --json. The peers check the caller's rights.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import trio
from msgspec.structs import asdict

from eventcloud.errors import AccessError, InputError, UnavailableError
from eventcloud.proxies.bridges.states import bridge_states
from eventcloud.proxies.connection.arguments import check_type
from eventcloud.proxies.connection.session import Session
from eventcloud.subscription_options import options_json
from eventcloud.times import show_time, time_at
from eventcloud.wire.messages import operating
from eventcloud.wire.messages.cloud import PeerInfo
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.load import LoadReport
from eventcloud.wire.messages.publishing import SOURCES_PER_PAGE, ListedSource, PageSources
from eventcloud.wire.messages.subscribing import (
    FindMailbox,
    ListMailboxes,
    MailboxState,
    first_page,
    subscription_name,
)
from eventcloud.wire.messages.timeline import Timeline
from eventcloud.wire.messages.verdicts import Verdict
from eventcloud.wire.messages.webhooks import shown_url, trouble_of, webhook_of
from eventcloud.wire.security.tokens import Grant

_AXES = "subject", "predicate", "object", "graph"
_INTERNAL_SETTINGS = ["revision", "limits", "control", "revoked", "most_copies", "clock_steps"]
_INTERNAL_SETTINGS += "setup", "validated"
_LONGEST_PATTERN = 1000
_EXTRAS_S = 2.0


async def status(session: Session) -> dict[str, Any]:
    """The cloud's peers, zones and health."""
    found = await session.call(operating.GetStatus())
    counts = [each.quads for each in found.zones if each.quads is not None]
    return {
        "cloud": found.cloud,
        "healthy": found.healthy,
        "settled": found.settled,
        "state": _state_of(found),
        "problems": [asdict(each) | {"peers": list(each.peers)} for each in found.problems],
        # A total of the reachable zones alone would pass for the whole.
        "quads": sum(counts) if len(counts) == len(found.zones) else None,
        "peers": [
            {"id": peer.id, "address": peer.address, "up": up, "leaving": peer.leaving}
            | {"certificate": peer.certificate or None}
            | {"clock_offset_s": _rounded(found.clock_offsets_s.get(peer.id))}
            | _load_json(peer.id, found.loads)
            for peer, up in found.peers
        ],
        "zones": list(map(_zone_json, found.zones)),
        "barred": list(map(_verdict_json, found.barred)),
        "bridges": await _bridges(session) if found.has_setup else [],
        "failing": await _failing(session) if len(counts) == len(found.zones) else [],
    }


async def _failing(session: Session) -> list[dict[str, Any]]:
    """The subscriptions that have ended or whose webhooks fail, of those that the token may see."""
    with trio.move_on_after(_EXTRAS_S), suppress(AccessError, UnavailableError):
        listed = map(
            subscription_json, await session.call(ListMailboxes(brief=True, troubled=True))
        )
        named = sorted((each for each in listed if each["durable"]), key=lambda each: each["name"])
        return [{key: each[key] for key in ("name", "state", "error")} for each in named]
    return []


async def _bridges(session: Session) -> list[dict[str, Any]]:
    """Only an operator is shown them, and only while the set-up's zone answers."""
    with trio.move_on_after(_EXTRAS_S), suppress(AccessError, UnavailableError):
        return await bridge_states(session)
    return []


def _state_of(found: operating.CloudStatus) -> str:
    if any(each.quads is None for each in found.zones):
        return "unavailable"
    return "degraded" if found.problems else "healthy" if found.settled else "settling"


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1) + 0.0  # never -0.0


def _verdict_json(verdict: Verdict) -> dict[str, Any]:
    evidence = [
        {"witness": each.accuser, "offence": each.offence, "detail": each.detail}
        | {"time": show_time(time_at(each.time_ms)), "signature": each.signature.hex()}
        for each in verdict.findings
    ]
    where = {"id": verdict.accused, "address": verdict.address, "zone": verdict.zone}
    return where | {"time": show_time(time_at(verdict.time_ms)), "evidence": evidence}


def _load_json(peer: str, reports: tuple[LoadReport, ...]) -> dict[str, Any]:
    report = next((each for each in reports if each.peer == peer), None)
    if report is None:
        return {"capacity": None, "load": None}
    fair = sum(each.weight for each in reports) / sum(each.capacity for each in reports)
    load = {
        "storage_quads": report.quads,
        "matches_per_s": round(report.matches_per_s, 1),
        "traffic_bytes_per_s": round(report.bytes_per_s),
        "busy": round(report.busy, 3),
        "of_fair_share": round(report.strain / fair, 2) if fair else 1.0,
        "capacity_declared": report.declared,
    }
    return {"capacity": report.capacity, "load": load}


def _zone_json(status: operating.ZoneStatus) -> dict[str, Any]:
    zone, box = status.zone, status.zone.box
    return {
        "id": zone.id,
        "box": {axis: [box.low[n], box.high[n]] for n, axis in enumerate(_AXES)},
        "owner": None if status.quads is None else zone.leader,
        "replicas": list(zone.replicas),
        "resting": list(status.resting),
        "quads": status.quads,
        "settled": status.settled,
        "epoch": zone.epoch,
        "term": zone.term,
    }


async def sources(
    session: Session, pattern: str | None = None, after: str | None = None, limit: int | None = None
) -> list[dict[str, Any]]:
    """The named sources that the token may see, in the order of their names, from `after` on.

    `sequence` is the number of a source's last publication, and `last_time` is when it last
    published or was opened. `rate` is a second's publications, over the last minute.
    """
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InputError(f"a limit is a whole number above zero, not {limit!r}")
    for name, text in ("pattern", pattern), ("after", after):
        check_type(name, text, str | None, "text")
        if text and not (text.isprintable() and len(text) <= _LONGEST_PATTERN):
            raise InputError(f"`{name}` must be like a source's name")
    found: list[ListedSource] = []
    while wanted := min(SOURCES_PER_PAGE, limit - len(found) if limit else SOURCES_PER_PAGE):
        start = found[-1].name if found else after or ""
        found += (page := await session.call(PageSources(start, wanted, pattern or "*")))
        if len(page) < wanted:
            break
    return [
        {
            "name": each.name,
            "sequence": each.sequence,
            "last_time": show_time(time_at(each.time_ms)),
        }
        | {"rate": round(each.rate, 3), "rejected": each.rejected}
        for each in found
    ]


async def mailboxes(session: Session, *, brief: bool = False) -> list[MailboxState]:
    """The state of every subscription that the token may see, even those being removed.

    If `brief`, long queries are cut short.
    """
    states, is_full = list[MailboxState](), True
    while is_full:
        after = states[-1].subscription.id if states else ""
        page, is_full = first_page(await session.call(ListMailboxes(after=after, brief=brief)))
        states += page
    return states


async def find_mailbox(session: Session, name: str) -> MailboxState | None:
    """The state of the subscription of that name, if any. Any text may be asked for."""
    return await session.call(FindMailbox(name)) if name.isprintable() else None


async def existing_mailbox(session: Session, name: str) -> MailboxState:
    check_type("name", name, str, "a subscription's name")
    if state := await find_mailbox(session, name):
        return state
    raise InputError(f"there is no subscription named {name!r}")


async def subscriptions(session: Session) -> list[dict[str, Any]]:
    """The subscriptions that the token may see, in the order of their names."""
    states = [each for each in await mailboxes(session) if each.phase != "closing"]
    return sorted(map(subscription_json, states), key=lambda each: each["name"])


def subscription_json(state: MailboxState) -> dict[str, Any]:
    """One entry of `subscriptions`."""
    name = subscription_name(state.subscription.id)
    timeline = state.timeline or Timeline()
    running = "active" if state.replay_since_ms is None else "replaying"
    return {
        "name": name,
        "durable": not name.startswith(UNNAMED),
        "state": "ended" if state.phase == "ended" else running,
        "mode": state.subscription.mode,
        "query": state.subscription.query,
        "offset": state.last,
        "acked": state.acked,
        "lag": lag_of(state),
        "bytes": state.size_bytes + state.parked_bytes + timeline.held_bytes,
        "options": options_json(state.subscription.options),
        "late": timeline.late,
        "untimed": timeline.untimed,
        "future": timeline.future,
        "held": timeline.arrivals - timeline.released,
        "error": trouble_of(state),
    } | ({"webhook": shown_url(webhook)} if (webhook := webhook_of(state)) else {})


def lag_of(state: MailboxState) -> int:
    """How many notifications are not yet acknowledged or, with `publish_as`, published."""
    options = state.subscription.options
    if options.group:
        return state.waiting
    return state.last - (state.published if options.publish_as else state.acked)


async def settings(session: Session, changes: dict[str, Any]) -> dict[str, Any]:
    """Makes the changes, if any, and returns all settings as they then are."""
    if "expiry" in changes:
        check_type("expiry", changes["expiry"], Iterable, "a list of rules")
        changes = changes | {"expiry": list(map(_rule_fields, changes["expiry"]))}
    found = await session.call(operating.ChangeSettings(changes))
    session.limits = found.limits
    plain = asdict(found) | asdict(found.limits) | {"expiry": list(map(asdict, found.expiry))}
    hidden = *_INTERNAL_SETTINGS, "" if found.context else "context"
    return {name: value for name, value in plain.items() if name not in hidden}


async def expire(
    session: Session,
    after_s: float | None,
    source: str | None,
    graph_prefix: str | None,
    remove: bool = False,
) -> list[dict[str, Any]]:
    """Adds the expiry rule with `after_s`, or removes it, or neither. Returns all the rules.

    A rule is known by its source and its graph prefix, so adding it again changes its age.
    """
    chosen = {"source": source or "", "graph_prefix": (graph_prefix or "").strip("<>")}
    is_change = any(chosen.values())
    if is_change != (remove or after_s is not None) or (remove and after_s is not None):
        raise InputError("a rule needs a source or a graph prefix, and either `after` or `remove`")
    rules: list[dict[str, Any]] = (await settings(session, {}))["expiry"]
    if is_change:
        others = [rule for rule in rules if not chosen.items() <= rule.items()]
        if remove and others == rules:
            raise InputError("there is no such rule; `eventcloud expire` lists them")
        added = [] if remove else [chosen | {"age_s": after_s}]
        rules = (await settings(session, {"expiry": others + added}))["expiry"]
    return rules


async def control(
    session: Session, role: str | None, use: str | None, changes: dict[str, Any]
) -> list[dict[str, Any]]:
    """Lists the roles of the control layer, or only `role`, after making any changes to it.

    `use` is the component to put in the role, and `changes` are that component's settings.
    """
    return await session.call(operating.Control(role, use, changes))


def _rule_fields(rule: dict[str, Any]) -> list[Any]:
    check_type("expiry", rule, Mapping, "a list of dicts")
    if "age_s" not in rule or not rule.keys() <= {"age_s", "source", "graph_prefix"}:
        raise InputError("an expiry rule has an age_s, and a source, a graph_prefix or both")
    return [rule["age_s"], rule.get("source") or "", rule.get("graph_prefix") or ""]


async def check(session: Session) -> Grant | None:
    """What the session's token allows; None for everything. Raises if it is no longer good."""
    return await session.call(operating.CheckToken())


async def revoke(session: Session, *ids: str, force: bool = False) -> None:
    """Has every peer refuse these tokens or certificates, by id. keys.py also takes names."""
    await session.call(operating.Revoke(list(ids), force))


async def revoked(session: Session) -> list[str]:
    """The ids of all revoked tokens and certificates."""
    return await session.call(operating.Revoke([]))


def is_invalid(grant: Grant | None, revoked_ids: Collection[str], now_ms: int) -> bool:
    """Whether a token has been revoked or has expired."""
    return grant is not None and (grant.id in revoked_ids or grant.has_expired(now_ms))


async def leave(session: Session, peer: str) -> PeerInfo:
    """Has a peer, named by its id or address, hand everything over. Returns once it has."""
    leaver = await session.call(operating.FindPeer(peer))
    await session.call(operating.Leave(leaver.id))
    return leaver


async def recover(session: Session, zone: str, *, empty: bool = False) -> str:
    """Restarts a zone that has lost its majority for good. Returns an account of what was done."""
    return await session.call(operating.Recover(zone, empty))
