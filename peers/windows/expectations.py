"""Reports the keys that ought to report and never have. Runs on the leader of a mailbox's zone.

It runs each subscription's `expect` query now and then, so a sensor that is registered later is
expected from then on. `tables.expected` holds the keys.
"""

from functools import partial

import trio

from eventcloud.errors import AccessError, InputError, QueryError
from eventcloud.peers.access.rights import has_right
from eventcloud.peers.derived.tables.derivations import check_token
from eventcloud.peers.dispatch import follows
from eventcloud.peers.matching.plans import plan_ahead, plan_of, template_for
from eventcloud.peers.query.evaluator import Evaluator
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.subscriptions.effects import Subscribed
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.windows.commands import ExpectKeys
from eventcloud.peers.windows.service import WatermarkService
from eventcloud.peers.windows.tables import expected
from eventcloud.peers.windows.tables.timelines import timing_and_timeline
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.pacing import runs_of
from eventcloud.sparql.continuous.planning import expected_keys
from eventcloud.sparql.continuous.windows.keyed import row_of_missed
from eventcloud.sparql.continuous.windows.plan import KeyedPlan
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.reach import read_by_query
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification
from eventcloud.wire.security.tokens import Grant

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.2, 5.0
_PAUSE_PER_BUSY_S = 20
_KEYS_AT_ONCE = 2000
_MOST_KEYS = 1_000_000


class ExpectationService(LeaderService):
    prepared_from = ("mailboxes",)

    def __init__(self, leadership: Leadership, evaluator: Evaluator) -> None:
        super().__init__(leadership)
        self._evaluator = evaluator
        self._errors: dict[str, str] = {}
        """Every mailbox that has a task, with why its query last failed."""
        self._since_ms = leadership.environment.now_ms()

    async def prepare(self) -> None:
        for state in await self.leadership.read_local(mailboxes.all_states):
            self._watch(state)

    @follows(Subscribed)
    def _watch(self, state: MailboxState) -> None:
        if state.subscription.options.expect and state.subscription.id not in self._errors:
            self._errors[state.subscription.id] = ""
            self.leadership.start_soon(self._keep_looking, state.subscription.id)

    async def _keep_looking(self, mailbox: str) -> None:
        while state := await self.leadership.read_local(mailboxes.state_of, mailbox):
            if not mailboxes.is_open(state):
                break
            started, now_ms = trio.current_time(), self.leadership.environment.now_ms()
            is_copied = await self.leadership.read_local(Tables.is_being_copied, now_ms)
            if mailboxes.is_live(state) and state.subscription.options.expect and not is_copied:
                await self.leadership.retry_forever(self._look, state)
            often_s = timing_and_timeline(state)[0].size / 10_000
            busy_s = _PAUSE_PER_BUSY_S * min(trio.current_time() - started, _LONGEST_PAUSE_S)
            await trio.sleep(max(_SHORTEST_PAUSE_S, min(often_s, _LONGEST_PAUSE_S), busy_s))
        del self._errors[mailbox]

    async def _look(self, state: MailboxState) -> None:
        mailbox = state.subscription.id
        try:
            wanted, self._errors[mailbox] = await self._wanted(state), ""
        except (AccessError, InputError, QueryError) as error:
            if (cause := f"its `expect` query failed: {error}") != self._errors[mailbox]:
                stored = StoredNotification("", 0, self._now_ms(), "", error=cause)
                await self._log(mailbox, missed=[OutgoingNotification(0, encode(stored))])
                self._errors[mailbox] = cause
            return
        known = await self.leadership.read_local(expected.keys_of, mailbox)
        waiting = {key: since_ms for key, (since_ms, is_settled) in known.items() if not is_settled}
        first_ms = min((ms for ms, is_settled in known.values() if is_settled), default=None)
        due = await self._due(state, {k: ms for k, ms in waiting.items() if k in wanted}, first_ms)
        await plan_ahead(state.subscription)
        await self._log(mailbox, new=[key for key in wanted if key not in known])
        await self._log(mailbox, gone=[key for key in waiting if key not in wanted])
        await self._log(mailbox, missed=self._notifications(state, due))

    async def _wanted(self, state: MailboxState) -> dict[str, None]:
        await self.leadership.read_local(check_token, state.grant)
        if not has_right(state.grant, "read"):
            raise AccessError("the token that last opened it lacks the read right")
        grant = Grant("", state.owner, ("read",), state.subscription.graph_prefixes)
        text, key = state.subscription.options.expect, timing_and_timeline(state)[0].key
        query, source = expected_keys(text, key, self._evaluator.limits), SparqlText(text, "expect")
        evaluate = partial(evaluate_query, query, self._evaluator.inputs(source))
        reach, keys = partial(read_by_query, query), dict[str, None]()
        run = await self._evaluator.start(evaluate, source, grant, reach)
        while run.has_more:
            keys |= {key: None for (key,) in await run.next_rows() if key}
            if len(keys) > _MOST_KEYS:
                raise QueryError(f"it gives over {_MOST_KEYS:,} keys")
        return keys

    async def _due(
        self, state: MailboxState, waiting: dict[str, int], first_ms: int | None
    ) -> dict[str, int]:
        """Those whose time is up, each with when it began: by a recording, or by the clock."""
        timing, timeline = timing_and_timeline(state)
        if first_ms and timeline.is_recording and timeline.reached_ms - first_ms > timing.size:
            return dict.fromkeys(waiting, first_ms)
        span_ms = timing.size + timing.lateness_ms
        if not waiting or self._now_ms() - span_ms <= min(waiting.values()):
            return {}
        reached_ms = (await self.leadership.service(WatermarkService).low_watermark()).time_ms
        # The cloud may have been down, and what was sent meanwhile be on its way.
        if state.created_ms < self._since_ms > reached_ms - min(timing.idle_ms, timing.size):
            return {}
        return {
            key: since_ms for key, since_ms in waiting.items() if since_ms + span_ms < reached_ms
        }

    def _notifications(
        self, state: MailboxState, due: dict[str, int]
    ) -> list[OutgoingNotification]:
        if not due:
            return []
        plan, template = plan_of(state.subscription), template_for(state.subscription)
        assert isinstance(plan, KeyedPlan)
        found, now_ms = [], self._now_ms()
        for key, since_ms in due.items():
            span = since_ms, since_ms + plan.timing.size
            rows = [row_of_missed(plan, key, span)]
            shown = None if state.subscription.mode == "signal" else rows
            stored = StoredNotification("", 0, now_ms, "", shown, window=span, state="silent")
            if not template or template.productive(rows):
                found.append(OutgoingNotification(0, encode(stored), key=key))
        return found

    async def _log(self, mailbox: str, **lists: list[str] | list[OutgoingNotification]) -> None:
        for name, items in lists.items():
            for some in runs_of(items, _KEYS_AT_ONCE) if items else ():
                await self.leadership.commit(ExpectKeys(mailbox, **{name: some}))  # type: ignore[arg-type]

    def _now_ms(self) -> int:
        return self.leadership.environment.now_ms()
