"""A peer-to-peer store and broker for RDF events.

What is named here is the whole public API. It is imported on first use, so that the command line
starts quickly.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from eventcloud.errors import (
    AbortedError,
    AccessError,
    AuthenticationError,
    ConflictError,
    DiskFullError,
    Error,
    InputError,
    IntegrityError,
    LimitError,
    MissedError,
    ParseError,
    QueryError,
    RejectedError,
    StorageError,
    SubscriptionError,
    TakenOverError,
    UnavailableError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from eventcloud.local import local
    from eventcloud.proxies.admin.keys import KeyFolder
    from eventcloud.proxies.cloud import AsyncCloud, Cloud, connect, open_cloud
    from eventcloud.proxies.offline.maintenance import SpoolFolder
    from eventcloud.proxies.offline.mirror import AsyncMirror, Mirror
    from eventcloud.proxies.publish import AsyncPublishProxy, AsyncReceipt, PublishProxy, Receipt
    from eventcloud.proxies.publishing.lifting import lift
    from eventcloud.proxies.putget import AsyncPutGetProxy, PutGetProxy
    from eventcloud.proxies.signing.encryption import decrypt, encrypt
    from eventcloud.proxies.signing.keys import make_key_pair
    from eventcloud.proxies.spaces.api import (
        Advertisement,
        AsyncSpace,
        AsyncTransaction,
        Space,
        Transaction,
    )
    from eventcloud.proxies.subscribe import (
        AsyncSubscribeProxy,
        AsyncSubscription,
        SubscribeProxy,
        Subscription,
    )
    from eventcloud.proxies.subscribing.difference import Difference
    from eventcloud.proxies.subscribing.dry_run import DryRun, explain_subscription
    from eventcloud.proxies.subscribing.live import AsyncLiveQuery, LiveQuery
    from eventcloud.proxies.subscribing.notification import Notification

__all__ = [
    "AbortedError",
    "AccessError",
    "Advertisement",
    "AsyncCloud",
    "AsyncLiveQuery",
    "AsyncMirror",
    "AsyncPublishProxy",
    "AsyncPutGetProxy",
    "AsyncReceipt",
    "AsyncSpace",
    "AsyncSubscribeProxy",
    "AsyncSubscription",
    "AsyncTransaction",
    "AuthenticationError",
    "Cloud",
    "ConflictError",
    "Difference",
    "DiskFullError",
    "DryRun",
    "Error",
    "InputError",
    "IntegrityError",
    "KeyFolder",
    "LimitError",
    "LiveQuery",
    "Mirror",
    "MissedError",
    "Notification",
    "ParseError",
    "PublishProxy",
    "PutGetProxy",
    "QueryError",
    "Receipt",
    "RejectedError",
    "Space",
    "SpoolFolder",
    "StorageError",
    "SubscribeProxy",
    "Subscription",
    "SubscriptionError",
    "TakenOverError",
    "Transaction",
    "UnavailableError",
    "UnsupportedError",
    "connect",
    "decrypt",
    "encrypt",
    "explain_subscription",
    "lift",
    "local",
    "make_key_pair",
    "open_cloud",
]

_MODULES = (
    "subscribe",
    "publish",
    "putget",
    "cloud",
    "subscribing.live",
    "publishing.lifting",
    "spaces.api",
    "offline.mirror",
    "offline.maintenance",
    "admin.keys",
    "signing.keys",
    "signing.encryption",
    "subscribing.dry_run",
)
"""The modules of eventcloud.proxies that define the names above. They are searched in order."""


class _Package(ModuleType):
    # Importing the module `eventcloud.local` would otherwise replace the function of that name.
    @property
    def local(self) -> Any:
        return import_module("eventcloud.local").local

    @local.setter
    def local(self, _: ModuleType) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        for module in _MODULES if name in __all__ else ():
            if found := getattr(import_module(f"eventcloud.proxies.{module}"), name, None):
                return found
        raise AttributeError(f"module 'eventcloud' has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
