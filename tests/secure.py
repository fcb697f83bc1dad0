"""Clouds with keys, and tokens for them."""

import ssl
import time
import uuid
from contextlib import contextmanager

import eventcloud
from eventcloud.proxies.admin import operations as admin
from eventcloud.wire.security.authority import Authority
from eventcloud.wire.security.keys import Keys
from eventcloud.wire.security.tokens import RIGHTS


class SecureCloud:
    def __init__(self, operator, keys):
        self.operator = operator
        """The unrestricted connection, which holds the launcher."""
        self.keys, self.ca = keys, keys / "ca.pem"
        self.address, self.url = operator.address, operator.url

    def token(self, *rights, holder=None, prefixes=(), expires_in_s=None):
        """With every right, unless some are named."""
        expires_ms = None if expires_in_s is None else int((time.time() + expires_in_s) * 1000)
        holder = holder or uuid.uuid4().hex
        return Authority(self.keys).issue(holder, rights or RIGHTS, prefixes, expires_ms)[1]

    def foreign_token(self):
        """With every right, in another cloud."""
        return Authority.create(self.keys.parent / uuid.uuid4().hex).issue("stranger", RIGHTS)[1]

    def revoke(self, token):
        token_id, session = Keys.load(self.keys).verify(token).id, self.operator._session
        session.loop.block(lambda: admin.revoke(session, token_id))
        return token

    def connect(self, token, **options):
        return eventcloud.connect(self.address, keys=self.ca, token=token, **options)

    def https_context(self):
        return ssl.create_default_context(cafile=self.ca)


@contextmanager
def secure_cloud(folder, peers=2, **options):
    """With `http_port=0` it has a gateway."""
    with eventcloud.local(peers=peers, keys=folder / "keys", **options) as operator:
        yield SecureCloud(operator, folder / "keys")
