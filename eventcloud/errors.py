"""Every error that eventcloud raises on purpose. Each message names its cause in a line or two."""


class Error(Exception):
    """The base of all of eventcloud's errors."""


class InputError(Error, ValueError):
    """The caller's data, query or argument is at fault, so trying again cannot help."""


class ParseError(InputError):
    """A document or a query is malformed. The message gives its name, the line and the cause."""


class UnsupportedError(InputError):
    """The input is valid, but uses a feature that is refused. The message names the feature."""


class LimitError(InputError):
    """The input is past a stated limit. The message names the limit."""


class RejectedError(InputError):
    """An event breaks its source's shapes, and was not stored. The source goes on."""


class QueryError(Error):
    """A query or an update was stopped while it ran."""


class UnavailableError(Error):
    """The cloud, or a zone that the call needs, could not be reached in time."""


class SnapshotGoneError(UnavailableError):
    """A read outlasted the past that it was reading. Begun again, it gets a new snapshot."""


class AccessError(Error):
    """The caller's token does not allow this."""


class AuthenticationError(AccessError):
    """The cloud needs a token, and the one given is missing, forged, expired or revoked."""


class TakenOverError(Error):
    """Another publisher opened the same source, so this one may publish no more."""


class ConflictError(Error):
    """A conditional write changed nothing, because its graph was not as it required."""


class AbortedError(Error):
    """A transaction did not commit, and never will. Its takes have come back."""


class SubscriptionError(Error):
    """A subscription has ended, and no more notifications will come."""


class MissedError(Error):
    """Some notifications could not be given. The subscription goes on after them."""


class IntegrityError(Error):
    """Something is not as its source signed it, or cannot be shown to be."""


class StorageError(Error):
    """A data folder is locked, too new, damaged or full."""


class DiskFullError(StorageError):
    """There is no room for this write now. It can be tried again once there is."""


class DamageError(StorageError):
    """A file does not hold what was written to it."""


class ProtocolError(Error):
    """The other end of a connection broke the wire protocol."""
