"""Sends one subscription's notifications to its webhook, retrying each until it is accepted."""

import hashlib
import json
import logging
import os
from contextlib import aclosing, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

import httpx
import trio

from eventcloud.errors import Error, MissedError, SubscriptionError, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.soap.messages import pushed
from eventcloud.proxies.subscribing.inbox import Inbox, error_json
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.webhooks import signed_headers
from eventcloud.wire.messages.subscribing import Acknowledge, FindMailbox
from eventcloud.wire.messages.webhooks import ReportWebhook, Webhook

log = logging.getLogger(__package__)

_ANSWER_WITHIN_S = 15.0
_ANSWER_BYTES = 64 * 1024
_FIRST_RETRY_S = 0.25
_LONGEST_RETRY_S = 60.0
_LONGEST_RETRY_AFTER_S = 24 * 3600.0
_RELEASING_S = 1.0


class GoneError(Exception):
    """The receiver answered 410: it wants no more calls."""


class _Failure(NamedTuple):
    cause: str
    retry_after_s: float = 0.0


@dataclass(eq=False)
class WebhookSender:
    """Makes the calls to one webhook, one at a time."""

    session: Session
    client: httpx.AsyncClient
    webhook: Webhook
    reported: str | None
    """The `webhook_error` that the mailbox has."""

    async def run(self, listener: Listener, inbox: Inbox) -> None:
        """Returns when the subscription has ended or is gone. Raises `GoneError` on a 410."""
        await self._report(inbox, self.reported or "")
        inbox.warn = None  # a summary of dropped events goes out as `missed`
        listener.listen(inbox)
        try:
            while True:
                try:
                    content = {"type": "notification"} | (await listener.next(inbox)).to_json()
                except MissedError as error:
                    content = {"type": "missed"} | error_json(error)
                except UnavailableError:
                    continue
                except SubscriptionError as error:
                    # Whoever removed or replaced it needs no telling.
                    state = await self.session.call(FindMailbox(inbox.name))
                    if state and state.subscription.id == inbox.id and state.phase == "ended":
                        await self._send(inbox, {"type": "end", "error": str(error)})
                    return
                await self._send(inbox, content)
                await self.session.call(Acknowledge({inbox.id: inbox.taken}))
        finally:
            with trio.move_on_after(_RELEASING_S, shield=True), suppress(Error):
                await listener.release(inbox)

    async def _send(self, inbox: Inbox, content: dict[str, Any]) -> None:
        # A cloud that was restored from a backup uses offsets again, for other notifications.
        identity = inbox.id, inbox.created_ms, *map(content.get, ("source", "sequence", "time"))
        series = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
        message_id, pause_s = f"{content['type']}_{series}_{inbox.taken}", _FIRST_RETRY_S
        if soap := self.webhook.soap:
            body, headers = pushed(soap, self.webhook.url, message_id, content)
        else:
            body, headers = json.dumps(content | {"subscription": inbox.name}).encode(), {}
        while failure := await self._post(message_id, body, headers):
            wait_s = max(pause_s, failure.retry_after_s)
            log.warning("the webhook of %r %s; next try in %g s", inbox.name, failure.cause, wait_s)
            if pause_s > _FIRST_RETRY_S or failure.retry_after_s:  # once may be chance
                await self._report(inbox, f"its webhook {failure.cause}, and is being tried again")
            await trio.sleep(wait_s)
            pause_s = min(2 * pause_s, _LONGEST_RETRY_S)
        await self._report(inbox, "")

    async def _report(self, inbox: Inbox, error: str) -> None:
        if error != self.reported:
            with trio.move_on_after(_RELEASING_S), suppress(UnavailableError):
                await self.session.call(ReportWebhook(inbox.name, inbox.id, self.webhook, error))
                self.reported = error

    async def _post(self, message_id: str, body: bytes, headers: dict[str, str]) -> _Failure | None:
        """Makes one attempt. Returns what went wrong, if anything did."""
        now_ms, ends_ms = self.session.environment.now_ms(), self.webhook.ends_ms
        if ends_ms is not None and now_ms >= ends_ms:
            await trio.sleep_forever()  # until it is removed, or replaced by a renewal
        headers = headers | signed_headers(self.webhook.secret, message_id, now_ms // 1000, body)
        failure: _Failure | None = _Failure(f"did not answer within {_ANSWER_WITHIN_S:g} s")
        call = self.client.stream("POST", self.webhook.url, content=body, headers=headers)
        with trio.move_on_after(_ANSWER_WITHIN_S):
            try:
                async with call as answer:
                    failure = self._failure_in(answer)
                    await _skip_body(answer)
            except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
                failure = failure and failure._replace(cause=_cause_of(error))
        return failure

    def _failure_in(self, answer: httpx.Response) -> _Failure | None:
        if answer.status_code == 410:
            raise GoneError
        if answer.is_success:
            return None
        now_s = self.session.environment.now_ms() / 1000
        return _Failure(f"answered {answer.status_code}", retry_after_s(answer.headers, now_s))


def _cause_of(error: Exception) -> str:
    """Never the URL or the answer, either of which may hold a secret."""
    inner: BaseException | None = error
    while inner and not (isinstance(inner, OSError) and inner.strerror):
        inner = (
            inner.exceptions[0]
            if isinstance(inner, BaseExceptionGroup)
            else inner.__cause__ or inner.__context__
        )
    reason = (
        os.strerror(inner.errno)
        if isinstance(inner, ConnectionError) and inner.errno
        else getattr(inner, "strerror", "")
    )
    return f"failed with {type(error).__name__}" + (f" ({reason[:200]})" if reason else "")


async def _skip_body(answer: httpx.Response) -> None:
    """A connection can be used again only once its answer has been read. A long one is not."""
    async with aclosing(answer.aiter_raw()) as chunks:  # type: ignore[type-var]
        async for _ in chunks:
            if answer.num_bytes_downloaded > _ANSWER_BYTES:
                return


def retry_after_s(headers: httpx.Headers, now_s: float) -> float:
    """How long the receiver asks to be left alone. A date is read by its own clock, if given."""
    text = headers.get("retry-after", "")
    if text.isascii() and text.isdigit():
        asked_s = float(text)
    else:
        asked_s = (_time_s(text) or 0) - (_time_s(headers.get("date", "")) or now_s)
    return min(max(asked_s, 0.0), _LONGEST_RETRY_AFTER_S)


def _time_s(http_date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(http_date):
            return mktime_tz(parts)
    return None
