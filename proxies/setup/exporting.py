"""A cloud's present set-up, in the form of a site's file."""

import json
from dataclasses import dataclass
from typing import Any

import tomli_w
from msgspec.structs import asdict

from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.setup.bridges import name_at_work
from eventcloud.proxies.setup.settings import MEANINGS, exactly
from eventcloud.proxies.setup.site_file import key_of
from eventcloud.proxies.setup.subscriptions import as_declared
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.setup import GetSetup, Setup
from eventcloud.wire.messages.subscribing import MailboxState, subscription_name

_DEFAULTS = asdict(Settings()) | asdict(Settings().limits)


@dataclass
class Present:
    """All that a site's file can say, as the cloud has it now."""

    digest: str
    setup: Setup
    settings: dict[str, Any]
    mailboxes: dict[str, MailboxState]
    """The durable ones, by name."""

    @classmethod
    async def of(cls, session: Session) -> "Present":
        stored = await session.call(GetSetup())
        states = [each for each in await operations.mailboxes(session) if each.phase != "closing"]
        named = {subscription_name(each.subscription.id): each for each in states}
        durable = {name: named[name] for name in sorted(named) if not name.startswith(UNNAMED)}
        settings = await operations.settings(session, {})
        return cls(stored.digest, Setup.unpacked(stored.packed or b""), settings, durable)

    def subscriptions(self) -> dict[str, dict[str, Any] | None]:
        """Each as `as_declared` gives it, without those that are a declared bridge's."""
        setup = self.setup
        bridged = {name_at_work(setup, name) for name in setup.bridges}
        return {
            name: as_declared(state, setup.subscriptions.get(name, {}))
            for name, state in self.mailboxes.items()
            if name not in bridged
        }


def rule_as_declared(rule: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: rule[name] for name in ("source", "graph_prefix") if rule[name]}
    after = exactly("history_s", rule["age_s"])
    return {"after": after if isinstance(after, str) else f"{after}s", **chosen}


def documents_as_declared(setup: Setup) -> dict[str, dict[str, Any]]:
    shapes = {n: {"sources": list(s.sources), "shapes": s.shapes} for n, s in setup.shapes.items()}
    texts = {"contexts": setup.contexts, "templates": setup.templates}
    return {**texts, "shapes": shapes, "bridges": setup.bridges}


async def export(session: Session) -> str:
    """TOML, with each file's text in place, and with no secret."""
    present = await Present.of(session)
    found, subscriptions = present.settings, present.subscriptions()
    settings: dict[str, Any] = {
        n: exactly(n, found[n]) for n in MEANINGS if found[n] != _DEFAULTS[n]
    }
    settings |= {"context": json.loads(found["context"])} if "context" in found else {}
    sections = {
        "settings": settings,
        **documents_as_declared(present.setup),
        "subscriptions": {name: table for name, table in subscriptions.items() if table},
        "expire": list(map(rule_as_declared, found["expiry"])),
    }
    text = tomli_w.dumps({n: each for n, each in sections.items() if each}, multiline_strings=True)
    left_out = (key_of("subscriptions", name) for name, table in subscriptions.items() if not table)
    return "".join(f"# {key} is left out, as no file can declare it.\n" for key in left_out) + text
