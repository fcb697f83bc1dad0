"""The states of a cloud's declared bridges, from what the processes that run them report."""

from typing import Any, get_args

import trio

from eventcloud.proxies.connection.session import Session
from eventcloud.wire.messages.setup import (
    BridgePhase,
    BridgeState,
    GetBridgeReports,
    GetSetup,
    Setup,
)

_NOBODY = BridgeState(
    "not running", "no process runs it; give `up`, or `bridge --all`, an --allow-host for its host"
)
_RESTORED = BridgeState(
    "paused",
    "it is from a backup, and would take the messages of the cloud that made that; "
    "once that is gone, `apply` the site's file to resume it",
)
_STARTING_S = 8.0
_ASK_EVERY_S = 0.1


class SetupCopy:
    """A session's copy of the set-up, which is sent again only when it has changed."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: tuple[str | None, Setup] = None, Setup()

    async def latest(self) -> tuple[str, Setup]:
        known, setup = self._known
        stored = await self._session.call(GetSetup(known))
        if stored.digest != known:
            setup = Setup.unpacked(stored.packed or b"")
        self._known = stored.digest, setup
        return stored.digest, setup


async def bridge_states(session: Session) -> list[dict[str, Any]]:
    digest, setup = await session.shared(SetupCopy).latest()
    reports = await session.call(GetBridgeReports()) if setup.bridges else []
    listed = []
    for name, declared in setup.bridges.items():
        said = [r.states[name] if r.setup == digest else BridgeState("starting") for r in reports]
        state = min(said, key=lambda each: get_args(BridgePhase).index(each.phase), default=_NOBODY)
        state = state if setup.cloud == session.cloud else _RESTORED
        listed.append(
            {"name": name, "from": declared.get("from"), "to": declared.get("to")}
            | {"state": state.phase, "error": state.error or None}
            | {"forwarded": state.forwarded, "dead_letters": state.dead_letters}
        )
    return listed


async def once_started(session: Session, names: list[str]) -> list[dict[str, Any]]:
    """The states of these bridges, once none is starting any more, or after a while."""
    deadline = trio.current_time() + _STARTING_S
    while True:
        found = [each for each in await bridge_states(session) if each["name"] in names]
        if trio.current_time() > deadline or all(each["state"] != "starting" for each in found):
            return found
        await trio.sleep(_ASK_EVERY_S)
