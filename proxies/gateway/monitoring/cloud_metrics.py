"""The cloud's metrics, read at each scrape. What is out of reach is left out, never given as 0."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

import trio
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.requests import Request

from eventcloud.errors import UnavailableError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.gateway.monitoring.activity import (
    Activity,
    activity_of,
    most_lagging,
    name_of,
)
from eventcloud.proxies.gateway.sessions import gateway_of, token_of
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.operating import ProblemKind
from eventcloud.wire.security.keys import Keys

_TIMEOUT_S = 7.0
"""More than a status takes when a zone is silent, and less than Prometheus waits by default."""
_LABELLED_SUBSCRIPTIONS = 50
_LONGEST_CAUSE = 200


async def cloud_metrics(request: Request) -> list[Metric]:
    """The Prometheus metrics of the cloud, as far as the request's token may see it."""
    gateway, found = gateway_of(request), list[Metric]()
    with trio.move_on_after(_TIMEOUT_S), suppress(UnavailableError):
        async with gateway.session(request) as session:
            status = await operations.status(session)
            found += _status_metrics(status)
            if status["quads"] is not None:  # the lists need every zone
                found += _activity_metrics(await activity_of(session))
    if not found and gateway.config.keys:
        Keys.load(gateway.config.keys).verify(token_of(request))  # no peer is there to judge it
    return [_gauge("up", "Whether a peer answered this scrape.", bool(found)), *found]


def _status_metrics(status: dict[str, Any]) -> Iterator[Metric]:
    peers, zones = status["peers"], {zone["id"]: zone for zone in status["zones"]}
    up = {peer["id"] for peer in peers if peer["up"]}
    yield _gauge("healthy", "Whether it is settled, and has no problem.", status["healthy"])
    yield from _problem_metrics(status)
    if status["quads"] is not None:
        yield _gauge("quads", "Quads stored.", status["quads"])
    yield _gauge("peers", "Peers in the cloud.", len(peers))
    yield _gauge("peers_up", "Peers that answer.", len(up))
    yield _gauge("peers_barred", "Peers barred for cheating.", len(status["barred"]))
    yield from _failing_metrics(status["failing"])
    each_peer = {peer["id"]: peer["up"] for peer in peers}
    yield _gauges("peer_up", "Whether the peer answers.", "peer", each_peer)
    for name, meaning, measure in (
        ("zone_available", "Whether it has a leader.", lambda zone: zone["quads"] is not None),
        ("zone_settled", "Whether its replicas are in step.", lambda zone: zone["settled"]),
        ("zone_quads", "Quads in the zone.", lambda zone: zone["quads"]),
        ("zone_replicas", "The zone's replicas.", lambda zone: len(zone["replicas"])),
        ("zone_replicas_up", "Those on live peers.", lambda zone: len(up & {*zone["replicas"]})),
    ):
        yield _gauges(name, meaning, "zone", {id_: measure(zone) for id_, zone in zones.items()})


def _problem_metrics(status: dict[str, Any]) -> Iterator[Metric]:
    kinds = Counter(dict.fromkeys(get_args(ProblemKind), 0))
    kinds.update(problem["kind"] for problem in status["problems"])
    yield _gauges("problems", "Problems that the status lists.", "kind", kinds)
    links = GaugeMetricFamily(
        "eventcloud_link_broken", "Peers that need others to relay.", labels=["peer", "other"]
    )
    for problem in status["problems"]:
        if problem["kind"] == "link":
            links.add_metric(problem["peers"], 1)
    yield links
    offsets = {peer["id"]: peer["clock_offset_s"] for peer in status["peers"]}
    yield _gauges("peer_clock_offset_seconds", "Ahead of the cloud's time.", "peer", offsets)


def _failing_metrics(failing: list[dict[str, Any]]) -> Iterator[Metric]:
    yield _gauge("subscriptions_failing", "Ended, or with a webhook that fails.", len(failing))
    causes = GaugeMetricFamily("eventcloud_subscription_failing", "Why.", labels=["name", "cause"])
    for each in failing[:_LABELLED_SUBSCRIPTIONS]:
        causes.add_metric([each["name"], each["error"][:_LONGEST_CAUSE]], 1)
    yield causes


def _activity_metrics(activity: Activity) -> Iterator[Metric]:
    if isinstance(sources := activity.sources, list):
        backlog = sum(each.sequence - each.progress for each in sources)
        logged = sum(each.sequence for each in sources)
        yield _counter("publications", "Publications since the first look.", activity.published)
        yield _gauge("publications_logged", "The sum of the sources' sequences.", logged)
        yield _gauge("publications_pending", "Logged, but not yet stored and matched.", backlog)
        yield _gauge("sources", "Sources, named or not.", len(sources))
    if isinstance(mailboxes := activity.mailboxes, list):
        states = Counter({"active": 0, "replaying": 0, "ended": 0})
        states.update(operations.subscription_json(each)["state"] for each in mailboxes)
        named = [each for each in mailboxes if not name_of(each).startswith(UNNAMED)]
        worst = {
            name_of(m): operations.lag_of(m) for m in most_lagging(named, _LABELLED_SUBSCRIPTIONS)
        }
        held_bytes = sum(each.size_bytes for each in mailboxes)
        yield _counter("notifications", "Notifications since the first look.", activity.notified)
        yield _gauges("subscriptions", "Subscriptions, named or not.", "state", states)
        yield _gauge(
            "lag", "Notifications not yet acknowledged.", sum(map(operations.lag_of, mailboxes))
        )
        yield _gauges("subscription_lag", "For the named ones that lag most.", "name", worst)
        yield _gauge("mailbox_bytes", "The size of all mailboxes.", held_bytes)


def _counter(name: str, meaning: str, value: int) -> Metric:
    return CounterMetricFamily(f"eventcloud_{name}", meaning, value)


def _gauge(name: str, meaning: str, value: int) -> Metric:
    return GaugeMetricFamily(f"eventcloud_{name}", meaning, int(value))


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"eventcloud_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], float(value))
    return family
