"""Makes and removes subscriptions, and puts notifications into their mailboxes."""

from collections import Counter

from msgspec.structs import replace

from eventcloud.errors import Error
from eventcloud.peers.byzantine.machine import replaying, tasks
from eventcloud.peers.byzantine.machine.messages import (
    AddSubscription,
    Notifications,
    RemoveSubscriptions,
    ReplayStep,
)
from eventcloud.peers.byzantine.machine.refusals import check_repeatable, check_subscription
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.matching.commands import Install, Uninstall
from eventcloud.peers.matching.plans import planned_fragments
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.subscriptions.commands import Activate, Deliver, Discard
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.sparql.parser import parse_query
from eventcloud.subscription_options import check_request
from eventcloud.wire.byzantine_zones import zone_of_mailbox
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import (
    StoredSubscription,
    Subscribe,
    Unsubscribe,
    subscription_name,
)


@handles(Subscribe)
def subscribe(step: Step, request: Subscribe) -> object:
    tables, limits = step.tables, step.tables.state.settings.limits
    check_request(request)
    check_subscription(request)
    draft = StoredSubscription("", request.query, request.mode, options=request.options)
    planned = planned_fragments(draft, limits)
    if request.mode != "changes":
        check_repeatable(parse_query(request.query, limits=limits), "a subscription")
    state = mailboxes.subscribe(tables, request)
    replaced = (each for each in mailboxes.named(tables, [request.name]) if each.phase == "closing")
    _discard(step, [each.subscription.id for each in replaced])
    if state.phase == "installing":
        mailboxes.activate(tables, Activate([state.subscription.id]))
        planned = replace(planned, subscription=state.subscription)
        step.send_to_all(AddSubscription(planned, state.replay_since_ms))
    return step.when_done(state)


@handles(Unsubscribe)
def unsubscribe(step: Step, request: Unsubscribe) -> None:
    """Only the zone that has the mailbox can check whose it is."""
    if mailboxes.state_of(step.tables, request.id):
        mailboxes.unsubscribe(step.tables, request)
        _discard(step, [request.id])


def end_leases(step: Step) -> None:
    """Removes the unnamed subscriptions whose readers 2f+1 members have not heard from."""
    votes = Counter(m for report in step.roster.fresh_reports() for m in set(report.lapsed))
    lapsed = sorted(mailbox for mailbox, count in votes.items() if count >= step.roster.quorum)
    unnamed = [each for each in lapsed if subscription_name(each).startswith(UNNAMED)]
    _discard(step, list(mailboxes.states_of(step.tables, unnamed)))


def _discard(step: Step, ids: list[str]) -> None:
    if ids:
        mailboxes.discard(step.tables, Discard(ids))
        take_turn(step, RemoveSubscriptions(ids))


@handles(Notifications)
def deliver(step: Step, sent: Notifications) -> None:
    if ended := deliveries.deliver(step.tables, Deliver(sent.runs, replayed=sent.are_replayed)):
        take_turn(step, RemoveSubscriptions(ended))


@handles(AddSubscription, RemoveSubscriptions)
def take_turn(step: Step, change: AddSubscription | RemoveSubscriptions) -> None:
    tasks.start(step, change, step.clock)


def _add(step: Step, added: AddSubscription) -> None:
    fragments.install(step.tables, Install([added.fragments]))
    if added.replay_since_ms is not None:
        replaying.keep_history(step, added.fragments.subscription.id, added.replay_since_ms)


def _remove(step: Step, removed: RemoveSubscriptions) -> None:
    """The other zones hear of it only now, when no step of a replay still reads their history."""
    fragments.uninstall(step.tables, Uninstall(removed.ids))
    replaying.forget(step, removed.ids)
    if zone_of_mailbox(removed.ids[0], step.state.zones) == step.state.zone:
        for zone in step.state.others:
            step.send(zone, removed)


def _give_up(step: Step, replay: ReplayStep, _: Error) -> None:
    _discard(step, [replay.subscription.id])


tasks.IN_TURN |= {AddSubscription: _add, RemoveSubscriptions: _remove}
tasks.KINDS[ReplayStep] = tasks.TaskKind(replaying.replay_some, _give_up)
