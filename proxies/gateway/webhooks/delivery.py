"""Delivers the notifications of every subscription with a webhook: in order, and at least once.

All that it needs is in the cloud, which it scans every so often. Each destination has a lease,
so of the gateways that may call it, one does. A notification is sent until it gets a 2xx, and is
acknowledged before the next one is sent: a crash repeats at most one, under the same webhook-id.
"""

import logging
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import NamedTuple, NoReturn

import httpx
import trio

from eventcloud.errors import Error
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.jobs import JobLease, TaskPerKey
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.sessions import Gateway
from eventcloud.proxies.gateway.webhooks.sender import GoneError, WebhookSender
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.webhooks import checked_destination
from eventcloud.waiting import Signal, task_group
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import FindMailbox, subscription_name
from eventcloud.wire.messages.webhooks import ReportWebhook, StopWebhook, Webhook, webhook_of

log = logging.getLogger(__package__)

_Destination = tuple[str, int]

_SCAN_EVERY_S = 1.0
_MAILBOXES_PER_S = 2000
_START_OVER_S = 5.0
_CALLS_PER_DESTINATION = 32
_WITHOUT_A_TOKEN = "its webhook is not called, as the token that gave it is revoked or expired"


class _Hook(NamedTuple):
    subscription_id: str
    webhook: Webhook


async def deliver_all(gateway: Gateway) -> None:
    """The gateway's background task for webhooks. It runs only if some hosts are allowed."""
    if not gateway.config.webhook_hosts:
        return
    for library in "httpx", "httpcore":  # they log whole URLs, which often hold a secret
        logging.getLogger(library).setLevel(logging.WARNING)
    while True:
        try:
            async with gateway.own_session() as session:
                await _Dispatcher(session, gateway.config.webhook_hosts).run()
        except (Error, OSError) as error:
            log.warning("webhooks are waiting: %s", error)
        await trio.sleep(_SCAN_EVERY_S)


class _Dispatcher:
    """Keeps a task for each destination, and under its lease, a sender for each webhook."""

    def __init__(self, session: Session, allowed_hosts: Collection[str]) -> None:
        self._session = session
        self._allowed_hosts = allowed_hosts
        self._listener = Listener(session, for_webhooks=True)
        self._tls = httpx.create_ssl_context()
        self._hooks: dict[_Destination, set[_Hook]] = {}
        self._refused: set[str] = set()
        self._scanned = Signal()

    async def run(self) -> NoReturn:
        try:
            async with task_group() as tasks:
                destinations = TaskPerKey(tasks, self._serve_while_leased)
                while True:
                    mailboxes = await self._scan()
                    destinations.keep(self._hooks)
                    self._scanned.notify()
                    await trio.sleep(_SCAN_EVERY_S + mailboxes / _MAILBOXES_PER_S)
        finally:
            with trio.move_on_after(_SCAN_EVERY_S, shield=True), suppress(Error):
                await self._listener.close()

    async def _scan(self) -> int:
        """Finds the webhooks that may be served. Returns how many mailboxes it went through."""
        states = await operations.mailboxes(self._session, brief=True)
        revoked = await operations.revoked(self._session)
        now_ms, self._hooks = self._session.environment.now_ms(), {}
        refused: dict[str, Error] = {}
        for state in states:
            webhook, subscription_id = webhook_of(state), state.subscription.id
            if not webhook or webhook.stopped or state.phase == "closing":
                continue
            is_unnamed = subscription_name(subscription_id).startswith(UNNAMED)
            if operations.is_invalid(state.grant, revoked, now_ms):
                if state.webhook_error != _WITHOUT_A_TOKEN:
                    name = subscription_name(subscription_id)
                    await self._session.call(
                        ReportWebhook(name, subscription_id, webhook, _WITHOUT_A_TOKEN)
                    )
            elif not is_unnamed:
                try:
                    destination = checked_destination(webhook, self._allowed_hosts)
                    self._hooks.setdefault(destination, set()).add(_Hook(subscription_id, webhook))
                except Error as error:
                    refused[subscription_id] = error
        for each in refused.keys() - self._refused:  # only a warning: another gateway may allow it
            name = subscription_name(each)
            log.warning("subscription %r is not served here: %s", name, refused[each])
        self._refused = set(refused)
        return len(states)

    async def _serve_while_leased(self, destination: _Destination) -> None:
        lease = JobLease(self._session, "webhooks to {}:{}".format(*destination))
        await lease.run(partial(self._serve, destination))

    async def _serve(self, destination: _Destination) -> None:
        client = httpx.AsyncClient(
            verify=self._tls,
            trust_env=False,
            follow_redirects=False,
            timeout=None,  # each call has a deadline for the whole of it
            limits=httpx.Limits(max_connections=_CALLS_PER_DESTINATION),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # webhooks share the client
            headers={"user-agent": "eventcloud", "content-type": "application/json"},
        )
        async with client, task_group() as tasks:
            senders = TaskPerKey(tasks, partial(self._deliver, client))
            while True:
                senders.keep(self._hooks.get(destination, ()))
                await self._scanned.wait()

    async def _deliver(self, client: httpx.AsyncClient, hook: _Hook) -> None:
        name = subscription_name(hook.subscription_id)
        while True:
            try:
                # Read now that the lease is ours: its last holder may have got further.
                state = await self._session.call(FindMailbox(name))
                if not state or state.subscription.id != hook.subscription_id:
                    return
                if webhook_of(state) == hook.webhook:
                    sender = WebhookSender(self._session, client, hook.webhook, state.webhook_error)
                    try:
                        await sender.run(self._listener, self._listener.inbox_of(state))
                        return
                    except GoneError:  # it may be given again before the next scan, so stay
                        await self._session.call(StopWebhook(name, *hook))
                        log.warning("the webhook of %r answered 410, and is stopped", name)
            except Error as error:
                log.warning("the webhook of %r is waiting: %s", name, error)
            except Exception:  # one webhook's trouble is no other's
                log.exception("the webhook of %r failed unexpectedly", name)
            await trio.sleep(_START_OVER_S)
