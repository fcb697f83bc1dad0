"""Makes a cloud match a site's file.

All of the file is checked before anything is changed. Settings go first, since the rest may need
their limits, and bridges last, so that their first events find the subscriptions. If it is cut
short, applying the file again finishes it.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any

import tomli_w
import trio
from msgspec.structs import replace

from eventcloud.durations import parse_age
from eventcloud.errors import InputError, LimitError
from eventcloud.option_kinds import since_ms
from eventcloud.proxies.admin import operations
from eventcloud.proxies.bridges import states
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts import checked_common_context
from eventcloud.proxies.contexts.declaration import parse
from eventcloud.proxies.setup import bridges, subscriptions
from eventcloud.proxies.setup.exporting import Present, documents_as_declared, rule_as_declared
from eventcloud.proxies.setup.settings import parse_setting, show_setting
from eventcloud.proxies.setup.site_file import SiteFile, at, checked, key_of, table_of
from eventcloud.proxies.setup.subscriptions import DeclaredSubscription
from eventcloud.proxies.setup.texts import read_documents, refuse_mqtt_wildcards
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.fields import check_name
from eventcloud.wire.messages.forwarding import EVERY_EVENT
from eventcloud.wire.messages.operating import ChangeSettings
from eventcloud.wire.messages.setup import CACHED_FOR_S, MOST_SETUP_BYTES, ChangeSetup, Setup
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    StoredSubscription,
    Subscribe,
    Unsubscribe,
)
from eventcloud.wire.messages.webhooks import UNSERVED, webhook_of

Change = dict[str, Any]
"""Its `action` (add, change or remove), its `key`, the lines of its `diff`, and its `notes`."""
_DIFF_LINES = 40
_SERVED_WITHIN_S = 3.0


@dataclass
class _Plan:
    setup: Setup
    changes: list[Change] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    requests: list[Subscribe] = field(default_factory=list)
    removals: list[Unsubscribe] = field(default_factory=list)
    """They come after the set-up, so that no bridge makes its subscription again."""

    def note(self, key: str, old: object, new: object, *notes: str) -> Change:
        action = "add" if old is None else "remove" if new is None else "change"
        diff = list(_diff(old, new)) if action == "change" else []
        diff[_DIFF_LINES:] = ["…"] * (len(diff) > _DIFF_LINES)
        self.changes.append({"action": action, "key": key, "diff": diff, "notes": list(notes)})
        return self.changes[-1]


async def apply(session: Session, file: SiteFile, *, dry_run: bool, prune: bool) -> list[Change]:
    """Returns the differences. With `prune`, what the file does not name is removed."""
    present = await Present.of(session)
    plan, limits = _Plan(present.setup), session.limits
    try:
        await _plan_settings(session, file, present, plan)
        await _plan_expiry(session, file, present, plan, prune)
        plan.setup = await trio.to_thread.run_sync(_wanted_setup, session, file, present, prune)
        _note_documents(present.setup, plan)
        await _plan_subscriptions(session, file, present, plan, prune)
    finally:
        session.limits = limits
    if len(encode(plan.setup)) > MOST_SETUP_BYTES:
        raise LimitError("the contexts, templates and shapes together are past the limit of 8 MiB")
    if dry_run:
        return [{name: x for name, x in each.items() if name != "secret"} for each in plan.changes]
    await _carry_out(session, present, plan)
    return plan.changes


async def _carry_out(session: Session, present: Present, plan: _Plan) -> None:
    if plan.settings:
        await operations.settings(session, plan.settings)
    for request in plan.requests:
        await session.call(request)
    if plan.setup != present.setup or (present.digest and plan.setup == Setup()):
        await session.call(ChangeSetup(plan.setup.packed(), present.digest))
        await trio.sleep(CACHED_FOR_S)
    for removal in plan.removals:
        await session.call(removal)
    by_key = {each["key"]: each for each in plan.changes}
    if started := [name for name in plan.setup.bridges if key_of("bridges", name) in by_key]:
        for state in await states.once_started(session, started):
            note = f"it is {state['state']}{': ' * bool(state['error'])}{state['error'] or ''}"
            by_key[key_of("bridges", state["name"])]["notes"].append(note)
    deadline = trio.current_time() + _SERVED_WITHIN_S
    for name in (request.name for request in plan.requests if request.attachment):
        while (await operations.existing_mailbox(session, name)).webhook_error is None:
            if trio.current_time() > deadline:
                by_key[key_of("subscriptions", name)]["notes"].append(UNSERVED)
                break
            await trio.sleep(_SERVED_WITHIN_S / 30)


async def _plan_settings(session: Session, file: SiteFile, present: Present, plan: _Plan) -> None:
    """The rest of the file is then checked under the limits that it sets."""
    for written, key, given in file.entries("settings"):
        with at(key):
            name, old, value = written, present.settings.get(written), given
            if name == "context":
                declared = parse(file.text(given, key).strip()) if isinstance(given, str) else given
                value = await checked_common_context(declared)
                shown = json.loads(old) if old else None, json.loads(value) or None
            else:
                name, value = parse_setting(written, str(checked(given, str | int | float)))
                shown = show_setting(name, old := present.settings[name]), show_setting(name, value)
            if name in plan.settings:
                raise InputError("it is given twice")
            if value != (old or "{}" if name == "context" else old):
                plan.settings[name] = value
                session.limits = (await session.call(ChangeSettings(plan.settings, True))).limits
                plan.note(key_of("settings", name), *shown)


async def _plan_expiry(
    session: Session, file: SiteFile, present: Present, plan: _Plan, prune: bool
) -> None:
    held = {(rule["source"], rule["graph_prefix"]): rule for rule in present.settings["expiry"]}
    wanted: dict[tuple[str, str], dict[str, Any]] = {}
    with at("expire"):
        if not isinstance(tables := file.sections.get("expire", []), list):
            raise InputError("write each rule under [[expire]], with two brackets")
    for number, value in enumerate(tables, 1):
        table = table_of(value, key := f"expire[{number}]", ["after", "source", "graph_prefix"])
        with at(f"{key}.after"):
            age_s = parse_age(str(checked(table.get("after", ""), str | int | float)))
        with at(f"{key}.source"):
            refuse_mqtt_wildcards(checked(table.get("source", ""), str))
        with at(key):
            source, prefix = (checked(table.get(n, ""), str) for n in ("source", "graph_prefix"))
            if (source, prefix := prefix.strip("<>")) in wanted:
                raise InputError("an earlier rule has the same source and graph_prefix")
            wanted[source, prefix] = {"age_s": age_s, "source": source, "graph_prefix": prefix}
            await session.call(ChangeSettings({"expiry": [[age_s, source, prefix]]}, True))
    rules = wanted if prune else held | wanted
    for which in held | wanted:
        if (old := held.get(which)) != (new := rules.get(which)):
            plan.settings["expiry"] = list(rules.values())
            key = key_of("expire", *filter(None, which))
            plan.note(key, old and rule_as_declared(old), new and rule_as_declared(new))


def _wanted_setup(session: Session, file: SiteFile, present: Present, prune: bool) -> Setup:
    kept = Setup(site=present.setup.site) if prune else present.setup
    setup, declared = read_documents(file, kept, session.limits), dict(kept.bridges)
    for name, key, value in file.entries("bridges"):
        with at(key):
            check_name(bridges.name_at_work(replace(setup, site=session.cloud), name), "bridge")
        declared[name] = bridges.read_bridge(file, key, value)
        bridges.check_bridge(declared[name], key, setup, session.limits)
    site = kept.site or (session.cloud[:8] if declared else "")
    cloud = session.cloud if file.sections.get("bridges") else kept.cloud
    return replace(setup, bridges=declared, site=site, cloud=cloud)


def _note_documents(before: Setup, plan: _Plan) -> None:
    old, new = documents_as_declared(before), documents_as_declared(plan.setup)
    for section in old:
        for name in old[section] | new[section]:
            is_resumed = section == "bridges" and before.cloud != plan.setup.cloud
            if is_resumed or old[section].get(name) != new[section].get(name):
                plan.note(key_of(section, name), old[section].get(name), new[section].get(name))


async def _plan_subscriptions(
    session: Session, file: SiteFile, present: Present, plan: _Plan, prune: bool
) -> None:
    common = json.loads(plan.settings.get("context") or present.settings.get("context", "{}"))
    declared, was_noted = present.subscriptions(), present.setup.subscriptions
    noted = {name: each for name, each in was_noted.items() if name in declared and not prune}
    for name, key, value in file.entries("subscriptions"):
        held, old = present.mailboxes.get(name), declared.pop(name, None)
        entry, before = (name, key, value), was_noted.get(name, {})
        wanted = await subscriptions.read_subscription(session, file, entry, held, before, common)
        noted[name] = wanted.noted
        if held and wanted.is_the_same_as(held) and wanted.webhook == webhook_of(held):
            if wanted.noted != before:
                plan.note(key, old or {}, subscriptions.as_declared(held, wanted.noted))
            continue
        plan.requests.append(request := wanted.request(held))
        old = old or {"query": held.subscription.query} if held else None
        change = plan.note(
            key, old, _as_declared(request, wanted), *(wanted.losses(held) if held else ())
        )
        if wanted.webhook and wanted.made_up_secret:
            change["secret"] = wanted.webhook.secret
    for name, table in declared.items() if prune else ():
        if table:
            held = present.mailboxes[name]
            plan.note(
                key_of("subscriptions", name),
                table,
                None,
                *subscriptions.losses_of(held, "it goes"),
            )
            plan.removals.append(Unsubscribe(name, held.subscription.id))
    plan.setup = replace(plan.setup, subscriptions={n: each for n, each in noted.items() if each})
    _plan_bridges_subscriptions(present, plan)


def _as_declared(request: Subscribe, wanted: DeclaredSubscription) -> dict[str, Any]:
    stored = StoredSubscription(f":{wanted.name}", wanted.query, wanted.mode, (), wanted.options)
    state = MailboxState(stored, "active", attachment=request.attachment or b"")
    return subscriptions.as_declared(state, wanted.noted) or {}


def _plan_bridges_subscriptions(present: Present, plan: _Plan) -> None:
    """A bridge out of the cloud has one. It collects from now on, whenever the bridge may start."""
    by_key = {each["key"]: each for each in plan.changes}
    for name, key in (
        (n, key_of("bridges", n)) for n in present.setup.bridges | plan.setup.bridges
    ):
        at_work, bridge = bridges.name_at_work(plan.setup, name), plan.setup.bridges.get(name, {})
        held = present.mailboxes.get(at_work)
        if "to" not in bridge:
            plan.removals += [Unsubscribe(at_work, held.subscription.id)] if held else []
            continue
        mode: Any = "bindings" if bridge.get("notifications") else "forward"
        since = since_ms(bridge.get("since", "now"))
        wanted = DeclaredSubscription(
            at_work, bridge.get("query", EVERY_EVENT), mode, since_ms=since
        )
        if not held or not wanted.is_the_same_as(held):
            plan.requests.append(wanted.request(held))
            change = by_key.get(key) or plan.note(
                key, bridge, bridge, "its subscription is made anew"
            )
            change["notes"] += wanted.losses(held) if held else []


def _diff(old: object, new: object) -> Iterator[str]:
    def lines(value: object) -> list[str]:
        if isinstance(value, dict):
            value = tomli_w.dumps(value, multiline_strings=True)
        return str(value).splitlines()

    found = list(unified_diff(lines(old), lines(new), n=0, lineterm=""))
    return (f"{line[0]} {line[1:]}" for line in found[2:] if not line.startswith("@@"))
