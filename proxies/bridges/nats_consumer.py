"""The durable JetStream consumer that keeps a bridge's position in a stream.

The server may have lost it, or have restored the stream to before it. It is then made again, far
enough back, and the cloud drops the messages that it has had.
"""

import re
from base64 import b64decode
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from eventcloud.errors import InputError
from eventcloud.proxies.bridges.adapter import BrokerMessage, End
from eventcloud.proxies.bridges.brokers import Broker, needs_extra
from eventcloud.proxies.bridges.nats_link import NatsLink

with needs_extra("nats", "nats-py"):
    from nats.js.errors import APIError, NotFoundError

_NS = 1_000_000_000
_ACK_WAIT_NS = 10 * _NS
_UNACKNOWLEDGED = 20_000
_UNLIMITED = 2**62
_TOO_MANY_UNACKNOWLEDGED = 10121


class PullLimits(NamedTuple):
    """The limits that the server has set on pulling from the consumer."""

    unacknowledged: int = _UNLIMITED
    pull_messages: int = _UNLIMITED
    pull_bytes: int = _UNLIMITED
    wait_ns: int = _UNLIMITED


@dataclass
class _Progress:
    """What this process knows, whatever becomes of the server."""

    started_ns: int = 0
    """With `--since now`, when the first consumer was made, by the server's clock."""
    sequence: int = 0
    stamp: int = 0
    """Of the last message that the cloud has."""


class Consumer:
    """Finds, creates and repairs the bridge's consumer.

    Its methods run on the link's asyncio loop.
    """

    def __init__(self, broker: Broker, link: NatsLink, end: End) -> None:
        self.broker, self._link, self._end = broker, link, end
        plain = re.sub(r"[^\w-]", "_", end.bridge, flags=re.ASCII)[:64]
        digest = blake2b(end.bridge.encode(), digest_size=4).hexdigest()
        self._name, self._stream = f"eventcloud-{plain}-{digest}", ""
        self._progress: _Progress = end.memory.get("progress") or _Progress()
        self.received_from = ""
        self.limits = PullLimits()

    @property
    def path(self) -> str:
        return f"{self._stream}.{self._name}"

    async def attach(self) -> dict[str, Any]:
        """Finds it or makes it, and returns its state."""
        subject, request = self.broker.topic, self._link.request
        names = await self._link.streams_of(subject)
        if not names and "progress" in self._end.memory:  # a restore begins by deleting it
            raise self.broker.unreachable(f"its stream for {subject!r} is gone")
        if len(names) != 1:
            raise not_one_stream(self.broker, subject, names)
        self._stream = names[0]
        try:
            state = await request(f"CONSUMER.INFO.{self.path}", {})
        except NotFoundError:
            state = await self._make_anew()
        config = state["config"]
        if config.get("filter_subject") != subject:
            raise InputError(
                f"a bridge of this name follows {config.get('filter_subject')!r}; "
                "give this one another --name"
            )
        if await self._is_ahead(state["delivered"]["stream_seq"]):
            self._end.warn(f"the stream {self._stream} has gone back, as after a restore")
            start = await self._first_new(1)
            await request(f"CONSUMER.DELETE.{self.path}", {})
            state = await self._make(config["description"], start)
            config = state["config"]
        self.received_from = f"{self.broker.identity} {config['description']}"
        limits = (
            config.get(f"max_{each}", 0) for each in ("ack_pending", "batch", "bytes", "expires")
        )
        self.limits = PullLimits(*(each if each > 0 else _UNLIMITED for each in limits))
        if config.get("opt_start_seq", 0) > 1 and not self._progress.started_ns:
            self._progress.started_ns = _nanoseconds(state["created"])
        self._end.memory["progress"] = self._progress
        return state

    def mark_done(self, message: BrokerMessage) -> None:
        """Remembers the last message that the cloud has, in case the server loses the consumer."""
        self._progress.sequence, self._progress.stamp = message.sequence, message.stamp

    async def stored_from(self, sequence: int) -> BrokerMessage | None:
        """The first message of the bridge's subject from that sequence on."""
        wanted = {"seq": sequence, "next_by_subj": self.broker.topic}
        try:
            found = (await self._link.request(f"STREAM.MSG.GET.{self._stream}", wanted))["message"]
        except NotFoundError:
            return None
        lines = b64decode(found.get("hdrs", "")).decode(errors="replace").split("\r\n")[1:]
        pairs = (line.partition(":") for line in lines)
        headers = {name.strip(): value.strip() for name, _, value in pairs if name}
        payload, stamp = b64decode(found.get("data", "")), _nanoseconds(found["time"])
        return BrokerMessage(
            found["subject"], payload, headers, found["seq"], stamp, stamp // 1_000_000
        )

    async def _stream_info(self) -> dict[str, Any]:
        return await self._link.request(f"STREAM.INFO.{self._stream}", {})

    async def _is_ahead(self, delivered: int) -> bool:
        """Whether it would pass over new messages, which have the sequences of old ones."""
        done = self._progress
        if delivered > (await self._stream_info())["state"]["last_seq"]:
            return True
        now = await self.stored_from(done.sequence) if 0 < done.sequence <= delivered else None
        return now is not None and now.sequence == done.sequence and now.stamp != done.stamp

    async def _make_anew(self) -> dict[str, Any]:
        stream, skips = await self._stream_info(), self._end.since == "now"
        start = await self._first_new(stream["state"]["last_seq"] + 1 if skips else 1)
        if self._end.has_run:
            self._end.warn(
                f"{self.broker.server} has lost the consumer {self._name}; a new one starts at "
                f"message {start} of the stream"
            )
        # A stream that is made anew counts from 1 again, and must not be taken for the old one.
        return await self._make(f"{self._stream}@{stream['created']}", start)

    async def _first_new(self, if_unknown: int) -> int:
        """The sequence of the first message that the cloud lacks.

        It is found by a binary search on time, which goes on rising when the sequences have gone
        back.
        """
        if not (after_ns := self._progress.stamp or self._progress.started_ns):
            return if_unknown
        state = (await self._stream_info())["state"]
        low, high = max(1, state["first_seq"]), state["last_seq"] + 1
        while low < high:
            message = await self.stored_from(middle := (low + high) // 2)
            if message and message.stamp <= after_ns:
                low = message.sequence + 1
            else:
                high = middle
        return int(low)

    async def _make(self, description: str, start: int) -> dict[str, Any]:
        config = {
            "durable_name": self._name,
            "description": description,
            "filter_subject": self.broker.topic,
            "ack_policy": "explicit",
            "ack_wait": _ACK_WAIT_NS,
            "deliver_policy": "by_start_sequence" if start > 1 else "all",
            **({"opt_start_seq": start} if start > 1 else {}),
        }
        most = _UNACKNOWLEDGED
        while True:
            body = {"stream_name": self._stream, "config": config | {"max_ack_pending": most}}
            try:
                return await self._link.request(f"CONSUMER.DURABLE.CREATE.{self.path}", body)
            except APIError as error:  # only its text tells the limit
                limit = re.search(r"[0-9]+$", error.description or "")
                if error.err_code != _TOO_MANY_UNACKNOWLEDGED or not limit or int(limit[0]) >= most:
                    raise
                most = int(limit[0])


def not_one_stream(broker: Broker, subject: str, names: list[str]) -> InputError:
    """The error for a subject that no stream takes, or several do."""
    if names:
        return InputError(f"{subject!r} spans the streams {', '.join(names)}; bridge each alone")
    return InputError(
        f"{broker.server} has no stream for {subject!r}; make one, as with `nats stream add`"
    )


def _nanoseconds(time: str) -> int:
    """An RFC 3339 time as nanoseconds since 1970. `datetime` would drop the last three digits."""
    whole = int(datetime.fromisoformat(time).replace(microsecond=0).timestamp())
    fraction = re.search(r"\.([0-9]+)", time)
    return whole * _NS + (int(fraction[1].ljust(9, "0")) if fraction else 0)
