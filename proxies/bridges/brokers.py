"""A broker's URL, its TLS options and its password. The URL is `SCHEME://[USER@]HOST[:PORT]/TOPIC`.

A URL is shown in logs and stored in origins, so it never holds a password. All that follows the
first slash is the topic as the broker spells it: `#` and `?` mean nothing else here.
"""

import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from eventcloud.errors import AuthenticationError, Error, InputError, UnavailableError
from eventcloud.rdf.decoding import head_of_file
from eventcloud.rdf.faults import excerpt
from eventcloud.wire.transport.addresses import join_address

PASSWORD_VARIABLE = "EVENTCLOUD_BROKER_PASSWORD"
MQTT_VERSIONS = "5", "3.1.1"

SCHEMES = {
    "mqtt": ("mqtt", 1883),
    "mqtts": ("mqtt", 8883),
    "nats": ("nats", 4222),
    "tls+nats": ("nats", 4222),
}
"""For each URL scheme, the protocol (which names the adapter's module) and the default port."""
_URL = re.compile(
    r"(?P<scheme>[a-z+]+)://(?:(?P<user>[^/@]*)@)?(?P<host>\[[0-9A-Fa-f:.]+\]|[\w-]{1,63}"
    r"(?:\.[\w-]{1,63})*\.?)(?::(?P<port>[0-9]{1,5}))?(?:/(?P<topic>.*))?",
    re.ASCII | re.DOTALL,
)
_WITH_PASSWORD = re.compile(r"[^:]*://(?:[^/@]*:[^/@]*|[^/@:\[]*:(?![0-9]+/).*)@")
_NOT_TLS = "WRONG_VERSION_NUMBER", "UNEXPECTED_MESSAGE"
_LONGEST_PASSWORD = 65_535
_LONGEST_URL = 700
"""With a stream's name after it, it has to fit an origin."""


@dataclass(frozen=True)
class Broker:
    """A broker's URL, parsed, and the errors that name that broker."""

    protocol: str
    has_tls: bool
    user: str | None
    host: str
    port: int
    topic: str

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)

    @property
    def server(self) -> str:
        """Names the broker in messages. It is the same whoever connects, with TLS or without."""
        return f"{self.protocol}://{self.address}"

    @property
    def identity(self) -> str:
        """What the origin of an event from this broker and topic has in place of a cloud's id."""
        return f"{self.server}/{self.topic}"

    def tls(self, options: Mapping[str, Any]) -> ssl.SSLContext | None:
        """The TLS settings for connecting, or None if the URL does not ask for TLS."""
        authority, certificate = options.get("broker_ca"), options.get("broker_cert")
        if not self.has_tls:
            if authority or certificate:
                raise InputError("--broker-ca and --broker-cert need mqtts:// or tls+nats://")
            return None
        try:
            context = ssl.create_default_context(cafile=authority)
            if certificate:
                context.load_cert_chain(certificate, password="")
        except OSError as error:
            raise InputError(f"cannot use --broker-ca or --broker-cert: {error}") from None
        return context

    def unreachable(self, cause: object) -> Error:
        """The error for a failed connection.

        It is retried, unless a retry cannot mend the cause.
        """
        if isinstance(cause, ssl.SSLCertVerificationError):
            return AuthenticationError(
                f"{self.server} has a certificate that is not trusted ({cause.verify_message}); "
                "give its authority with --broker-ca"
            )
        if isinstance(cause, ssl.SSLError) and cause.reason in _NOT_TLS:
            return self.lacks_tls()
        return UnavailableError(f"{self.server}: {excerpt(str(cause) or 'no answer', 200)}")

    def lacks_tls(self) -> Error:
        return AuthenticationError(
            f"{self.server} does not offer TLS, which the URL asks for; nothing was sent to it"
        )

    def refused(self) -> Error:
        """The error for a login that the broker rejected."""
        return AuthenticationError(
            f"{self.server} refused the login; put the user in the URL, and the password in "
            f"${PASSWORD_VARIABLE} or --broker-password-file"
        )


def check(url: str) -> Broker:
    """Parses a broker's URL. No error repeats the URL, in which there may be a password."""
    if len(url) > _LONGEST_URL:
        raise InputError(f"a broker's URL has at most {_LONGEST_URL} characters")
    if _WITH_PASSWORD.match(url):
        raise InputError(
            f"a broker's URL takes no password; use ${PASSWORD_VARIABLE} or --broker-password-file"
        )
    parts = _URL.fullmatch(url)
    if not parts or parts["scheme"] not in SCHEMES or not 0 < int(parts["port"] or 1) < 2**16:
        raise InputError(
            "a broker's URL is SCHEME://[USER@]HOST[:PORT]/TOPIC, with mqtt, mqtts, nats or "
            "tls+nats as its scheme"
        )
    if not parts["topic"]:
        raise InputError(
            "a broker's URL ends in a topic, as in 'mqtt://HOST/plant/#' or 'nats://HOST/plant.>'"
        )
    protocol, port = SCHEMES[parts["scheme"]]
    user = unquote(parts["user"]) if parts["user"] else None
    host, has_tls = parts["host"].strip("[]").lower(), parts["scheme"] != protocol
    return Broker(protocol, has_tls, user, host, int(parts["port"] or port), parts["topic"])


def is_broker(location: str) -> bool:
    return "://" in location


def _as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_options(
    source: str, target: str, options: Mapping[str, Any], spell: Callable[[str], str] = _as_flag
) -> None:
    """Refuses an option that would do nothing between these ends."""
    reads, writes, from_, to = is_broker(source), is_broker(target), spell("from"), spell("to")
    if options.get("template") and options.get("json_context"):
        raise InputError(f"{spell('template')} cannot be combined with {spell('json_context')}")
    for name in () if options.get("template") else options.get("lift", ()):
        raise InputError(f"{spell(name)} needs {spell('template')}")
    needs = [
        (f"{from_} a broker", reads, ("json_context", "source", "base", "template")),
        (f"{to} a broker", writes, ("notifications",)),
        (f"{to} an MQTT broker", writes and target.startswith("mqtt"), ("retain",)),
        (f"{to} a cloud", not writes, ("context",)),
        ("an MQTT broker", (source if reads else target).startswith("mqtt"), ("mqtt_version",)),
        (
            "a broker",
            reads or writes,
            ("format", "broker_ca", "broker_cert", "broker_password_file"),
        ),
    ]
    for need, is_met, names in needs:
        for name in names:
            if options.get(name) and not is_met:
                raise InputError(f"{spell(name)} needs {need}")


def password_of(options: Mapping[str, Any]) -> str | None:
    """The password from --broker-password-file, or else from the environment."""
    if variable := options.get("password_env"):
        if variable not in os.environ:
            raise InputError(f"${variable} is not set in the process that runs the bridge")
        return os.environ[variable]
    if not (file := options.get("broker_password_file")):
        return os.environ.get(PASSWORD_VARIABLE) or None
    try:
        return re.sub(r"[\r\n]\s*\Z", "", head_of_file(file, _LONGEST_PASSWORD))
    except OSError as error:
        # The name is not repeated: it may be the password itself, given by mistake.
        raise InputError(f"cannot read --broker-password-file: {error.strerror}") from None


@contextmanager
def needs_extra(extra: str, library: str) -> Iterator[None]:
    """Wraps the import of an optional library, so that a failure names the extra to install."""
    try:
        yield
    except ImportError:
        raise Error(f"this bridge needs {library}: pip install 'eventcloud[{extra}]'") from None
