"""The benchmark of elasticity: floods a cloud of real processes, and then lets it shrink again.

It checks that every event was stored, and every match notified once and in order.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from threading import Event

from eventcloud.errors import Error
from eventcloud.local import Launcher, LocalCloud
from eventcloud.proxies.publish import PublishProxy
from eventcloud.proxies.subscribe import Subscription
from eventcloud.simulations.bench import workload
from eventcloud.simulations.bench.flow import PATIENCE_S, Figures, check_counts
from eventcloud.simulations.studies.study import Progress

_CALM_EVENTS_PER_S = 2
_CALM_S = 10.0
_LONGEST_PHASE_S = 300.0
_LOOK_EVERY_S = 0.5


def measure(peers: int, progress: Progress) -> Figures:
    """The flood lasts until the cloud has added peers, up to twice as many, and they serve."""
    launcher, flooding, done = Launcher(peer_range=(peers, 2 * peers)), Event(), Event()
    with LocalCloud(launcher) as cloud, ThreadPoolExecutor(2) as threads:
        source, least = cloud.publisher("source"), max(peers, cloud.settings()["replicas"])
        subscription = cloud.subscriber().subscribe(*workload.subscriptions(1))
        published = threads.submit(_publish, source, flooding, done)
        received = threads.submit(_receive, subscription, done)

        def seconds_until(phase: str, sizes: range, *, ready: bool) -> float:
            started = time.monotonic()
            while len(launcher.peers) not in sizes or (
                ready and not all(peer.is_ready for peer in launcher.peers)
            ):
                progress(phase, len(launcher.peers), 2 * peers)
                if published.done():
                    published.result()
                if time.monotonic() - started > _LONGEST_PHASE_S:
                    raise Error(f"the cloud was not done {phase} after {_LONGEST_PHASE_S:g} s")
                time.sleep(_LOOK_EVERY_S)
            return time.monotonic() - started

        try:
            time.sleep(_CALM_S)
            before, grown = source.sequence, range(peers + 1, 2 * peers + 1)
            flooding.set()
            asked_s = seconds_until("growing", grown, ready=False)
            flood_s = asked_s + seconds_until("joining", grown, ready=True)
            flooding.clear()
            flooded, most = source.sequence - before, len(launcher.peers)
            shrunk_s = seconds_until("shrinking", range(least + 1), ready=True)
        finally:
            done.set()
        events, sequences = published.result(), received.result()
        expected = [number + 1 for number in range(events) if workload.is_fast(number)]
        while len(sequences) < cloud.subscriptions()[0]["offset"]:
            sequences.append(subscription.receive(PATIENCE_S).sequence)
        if sequences != expected:
            raise Error(f"the {len(expected)} matches did not arrive once each and in order")
        check_counts(cloud, events, len(expected))
        return {
            "calm_events_per_s": _CALM_EVENTS_PER_S,
            "flood_events_per_s": flooded / flood_s,
            "peers_added_after_s": asked_s,
            "peers_serving_after_s": flood_s,
            "most_peers": most,
            "released_after_s": shrunk_s,
            "last_peers": len(launcher.peers),
            "events": events,
            "matches_once_in_order": len(sequences),
        }


def _publish(source: PublishProxy, flooding: Event, done: Event) -> int:
    with source:
        for number in count():
            if done.is_set():
                break
            source.publish(workload.event(number), "nquads")
            flooding.wait(1 / _CALM_EVENTS_PER_S)
    return number


def _receive(subscription: Subscription, done: Event) -> list[int]:
    sequences = []
    while not done.is_set():
        with suppress(TimeoutError):
            sequences.append(subscription.receive(_LOOK_EVERY_S).sequence)
    return sequences
