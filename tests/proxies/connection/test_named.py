"""The config file of named clouds."""

import pytest

from eventcloud.errors import InputError
from eventcloud.proxies.connection.locating import find_addresses, find_credentials
from eventcloud.proxies.connection.named import named_cloud
from eventcloud.wire.security.tls import TlsNetwork

PLAIN = '[clouds.plant]\naddress = "10.0.0.1:7600"\n'


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.delenv("EVENTCLOUD_CONFIG", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "eventcloud").mkdir()
    return tmp_path / "eventcloud" / "config.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_name_gives_addresses_and_paths_beside_the_file(config, encoding):
    text = '[clouds.plant]\r\naddress = ["a:1", "b:2"]\r\nkeys = "ca.pem"\r\ntoken_file = "t"\r\n'
    config.write_bytes(text.encode(encoding))
    config.with_name("t").write_text("secret")
    assert find_addresses("plant") == ["a:1", "b:2"]
    assert named_cloud("plant").keys == config.with_name("ca.pem")
    assert named_cloud("plant").read_token() == "secret"


def test_a_named_cloud_is_not_given_the_credentials_of_the_environment(config, monkeypatch):
    config.write_text(PLAIN)
    monkeypatch.setenv("EVENTCLOUD_KEYS", "elsewhere")
    monkeypatch.setenv("EVENTCLOUD_TOKEN", "for another cloud")
    assert not isinstance(find_credentials(None, None, "plant").network, TlsNetwork)


def test_addresses_need_no_readable_file(config):
    config.write_text("[[[")
    assert find_addresses("a:1") == ["a:1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "does not exist"),
        (PLAIN.replace("plant", "office"), "names office"),
        (PLAIN + "keys = ca.pem", "not valid TOML.*line 3"),
        (PLAIN.replace("clouds.", ""), r"\[clouds.NAME\]"),
        (PLAIN + 'token = "secret"', "no field 'token'"),
        (PLAIN + 'token_file = "t"', "only sent over TLS"),
        (PLAIN.replace(":7600", ""), "not an address"),
        ("[clouds.plant]\naddress = 7600", "must be text"),
        ("[clouds.plant]", "needs address"),
    ],
)
def test_a_mistake_is_named(config, text, cause):
    if text is not None:
        config.write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        find_addresses("plant")
    assert str(config) in str(caught.value)
