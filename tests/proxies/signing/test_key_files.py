"""Key files as people save them, and those that they give by mistake."""

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from eventcloud.errors import InputError
from eventcloud.proxies.signing.keys import signing_key, trusted_keys

KEY = Ed25519PrivateKey.generate()


def private(key=KEY, format=pem.PrivateFormat.PKCS8, passphrase=None):
    protection = pem.BestAvailableEncryption(passphrase) if passphrase else pem.NoEncryption()
    return key.private_bytes(pem.Encoding.PEM, format, protection)


def public(key=KEY, encoding=pem.Encoding.PEM, format=pem.PublicFormat.SubjectPublicKeyInfo):
    return key.public_key().public_bytes(encoding, format)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_is_read_however_an_editor_saved_it(encoding):
    def saved(data):
        return f"Station 7, Zürich\n{data.decode()}\n".replace("\n", "\r\n").encode(encoding)

    assert signing_key(saved(private() + public())).public_key() == KEY.public_key()
    assert trusted_keys(saved(public())) == {KEY.public_key().public_bytes_raw()}


def test_the_wrong_file_is_named_with_what_is_wrong(tmp_path):
    ssh_public = public(KEY, pem.Encoding.OpenSSH, pem.PublicFormat.OpenSSH)
    for cause, read, content in [
        ("is protected by a passphrase", signing_key, private(passphrase=b"secret")),
        ("is an SSH key", signing_key, private(format=pem.PrivateFormat.OpenSSH)),
        ("is an SSH key", trusted_keys, ssh_public),
        ("is damaged", signing_key, private()[:60]),
        ("is damaged", trusted_keys, public()[:40] + public()[44:]),
        ("is not a key in PEM", signing_key, b""),
        ("is not a key in PEM", trusted_keys, public(encoding=pem.Encoding.DER)),
        ("holds several keys", trusted_keys, public() + public(Ed25519PrivateKey.generate())),
        ("is a reader's private key", signing_key, private(X25519PrivateKey.generate())),
        ("is of another kind", signing_key, private(ec.generate_private_key(ec.SECP256R1()))),
    ]:
        (tmp_path / "given").write_bytes(content)
        with pytest.raises(InputError, match=f"given {cause}"):
            read(tmp_path / "given")
