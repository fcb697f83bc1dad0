"""Decrypts the literals in a notification's solutions, for the option `decrypt`."""

from contextlib import suppress

from eventcloud.errors import AccessError, InputError, IntegrityError
from eventcloud.proxies.signing.encryption import decrypted, is_encrypted
from eventcloud.proxies.signing.keys import Key, reading_key
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.rdf.terms import Term


class Decryptor:
    """Holds one reader's private key."""

    def __init__(self, key: Key) -> None:
        self._key = reading_key(key)

    def decrypt(self, notification: Notification) -> None:
        """Changes it in place. Damaged literals, and those for other readers, stay as they are."""
        plain: dict[Term | None, Term] = {}
        for term in {t for row in notification.rows for t in row if t and is_encrypted(t)}:
            try:
                with suppress(AccessError):
                    plain[term] = decrypted(term, self._key)
            except (IntegrityError, InputError) as error:
                notification.decryption_errors += (str(error),)
        notification.rows = [tuple(plain.get(t, t) for t in row) for row in notification.rows]
