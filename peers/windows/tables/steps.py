"""The two commands by which a zone's leader moves a timed subscription on."""

from msgspec.structs import replace

from eventcloud.peers.storage.disk_space import already_acknowledged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.effects import NotificationsAdded
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.peers.windows.commands import AdvanceWatermark, EmitWindowResults
from eventcloud.peers.windows.tables import timelines
from eventcloud.wire.messages.timeline import Timeline


@command(AdvanceWatermark, inline=True)
def advance(tables: Tables, command: AdvanceWatermark) -> Timeline | None:
    state = mailboxes.state_of(tables, command.subscription)
    if not (state and state.timeline and mailboxes.is_live(state)):
        return None
    timing, timeline = timelines.timing_and_timeline(state)
    timeline = replace(timeline, watermark_ms=max(timeline.watermark_ms, command.watermark_ms))
    timeline = timelines.following_clock(tables, command.subscription, timing, timeline)
    return mailboxes.save(tables, replace(state, timeline=timeline)).timeline


@command(EmitWindowResults, disk=already_acknowledged)
def emit(tables: Tables, command: EmitWindowResults) -> bool:
    tables.report(NotificationsAdded([command.subscription]))
    state = mailboxes.state_of(tables, command.subscription)
    if not (state and state.timeline and mailboxes.is_live(state)):
        return False
    if state.timeline.steps != command.step:
        return False
    state = replace(state, timeline=timelines.after_step(tables, state.timeline, command))
    (state,) = deliveries.append(tables, [(state, [("", command.notifications)])])
    return mailboxes.is_live(state)
