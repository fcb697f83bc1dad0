"""`apply` and `export`."""

import tomllib

import pytest

import eventcloud
from eventcloud.errors import InputError
from eventcloud.proxies.admin.operations import find_mailbox
from eventcloud.wire.messages.webhooks import webhook_of

FILES = {
    "context.jsonld": '{"@context": {"v": "urn:v"}}',
    "reading.ttl": "@prefix : <urn:> .\r\n[] :v {v} ; :note '''a\\\\b \"\"\" ''' .\r\n",
    "shapes.ttl": "[] sh:targetSubjectsOf <urn:v> ; sh:property [ sh:path <urn:v> ; sh:in (1) ] .",
    "high.rq": "SELECT ?s ?v { ?s <urn:v> ?v FILTER(?v > 5) }",
}
SITE = """
[settings]
mailbox_s = "30d"
query_bytes = 1000001

[contexts]
"https://example.org/context.jsonld" = "@context.jsonld"

[templates]
reading = "@reading.ttl"

[shapes.readings]
shapes = "@shapes.ttl"
sources = "parking/*"

[bridges.parking]
from = "mqtt://broker.example/parking/+"
template = "reading"
time-format = "ms"
password_env = "PARKING_PASSWORD"

[bridges.alerts]
to = "mqtt://broker.example/alerts/{source}"
query = "@high.rq"

[subscriptions.high]
query = "@high.rq"
key = "s"
for = "15m"
context = "degF"
webhook = "https://hooks.example.org/high?token=hush"

[[expire]]
after = "30d"
source = "parking/*"
"""
KEYS = {
    *("settings.mailbox_s", "settings.query_bytes", "templates.reading", "shapes.readings"),
    *('contexts."https://example.org/context.jsonld"', "bridges.parking", "bridges.alerts"),
    *("subscriptions.high", 'expire."parking/*"'),
}


@pytest.fixture
def site(cli, cloud):
    for name, content in FILES.items():
        cli.file(name, content)
    yield lambda text=SITE: cli.folder / cli.file("site.toml", text)
    cloud.settings(mailbox_s=7 * 86400, query_bytes=1 << 20)


def test_applying_again_or_applying_the_export_changes_nothing(cloud, cli, http, site):
    assert {each["key"] for each in cloud.apply(site(), dry_run=True)} == KEYS
    assert cloud.export() == ""
    first = cli("apply", "site.toml")
    assert "+ templates.reading\n" in first.stdout
    assert (
        "it is not allowed: give `up`, or `bridge --all`, the option --allow-host broker"
        in first.stdout
    )
    assert first.stdout.count("whsec_") == 1
    assert cli("apply", "site.toml", "--prune").stderr == "no changes\n"

    cloud.subscriber().subscribe(FILES["high.rq"], name="by hand", window="5events").close()
    exported = cli("export").stdout
    assert exported == http.get("/setup").text
    assert "hush" not in exported
    assert "whsec_" not in exported
    assert tomllib.loads(exported)["subscriptions"]["by hand"]["window"] == "5 events"
    assert cli("apply", "-", "--prune", stdin=exported).stderr == "no changes\n"
    assert http.put("/setup?prune=true", content=exported).json() == []

    with eventcloud.local(peers=1) as other:
        with pytest.raises(InputError, match=r"subscriptions.high.webhook: put the URL's param"):
            other.apply(exported)
        cloud.backup(cli.folder / "backup")
        other.restore(cli.folder / "backup")
        assert other.export() == exported
        assert [each["state"] for each in other.status()["bridges"]] == ["paused"] * 2
        with pytest.raises(eventcloud.RejectedError):
            other.publisher("parking/1").publish({"v": 2}, template="reading").wait()

    assert {each["key"] for each in cloud.apply("", prune=True) if each["action"] == "remove"} == {
        *(key for key in KEYS if not key.startswith("settings")),
        'subscriptions."by hand"',
    }
    assert cloud.subscriptions() == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[templates]", "[template]", "template: there is no such key; did you mean templates"),
        ('"30d"\nquery', '"soon"\nquery', "settings.mailbox_s: 'soon' is not a duration"),
        ("1000001", "1", "settings.query_bytes: query_bytes must be a whole number from"),
        ("@context.jsonld", '{\\"@vocab\\": 5}', 'contexts."https://example.org/context.jsonld": '),
        ("@reading.ttl", "@none.ttl", "templates.reading: .*none.ttl: no such file"),
        ("@reading.ttl", "reading.ttl", 'templates.reading: .*write "@reading.ttl"'),
        ("@reading.ttl", "[] ex:p {v} .", "templates.reading, line 1"),
        ("@shapes.ttl", "[] sh:sparql [] .", "shapes.readings.shapes: .*sh:sparql"),
        ('sources = "parking/*"', 'sources = "parking/+"', "shapes.readings.sources: .*as in MQTT"),
        ('template = "reading"', 'template = "readings"', "bridges.parking.template: there is no"),
        ("parking/+", "parking/#/x", "bridges.parking.from: .* is not a filter"),
        (
            "mqtt://broker.example/parking",
            "mqtt://a:hush@b/parking",
            "bridges.parking.from: .*no password",
        ),
        ("password_env", "password", "bridges.parking.password: a secret is never written here"),
        ('"ms"', '"mss"', "bridges.parking.time_format: the time format is"),
        ('time-format = "ms"', "retain = true", "bridges.parking: `retain` needs `to` an MQTT"),
        ('"15m"', '"15 minutes"', "subscriptions.high.for: '15 minutes' is not a duration"),
        ('key = "s"', "", "subscriptions.high: `for` needs `key`"),
        ('key = "s"', 'key = "nothing"', "subscriptions.high.query: "),
        ('key = "s"', 'kye = "s"', "subscriptions.high.kye: there is no such key"),
        ('"degF"', '"furlongs?"', "subscriptions.high.context: "),
        ("https://hooks", "ftp://hooks", "subscriptions.high.webhook: "),
        (
            '"degF"',
            '"degF"\nsecret_env = "UNSET"',
            r"subscriptions.high.secret_env: \$UNSET is not set",
        ),
        ('after = "30d"', 'after = "0s"', r"expire\[1\]: .*at least a second"),
        ("[[expire]]", "[expire]", r"expire: .*\[\[expire\]\]"),
        ("[settings]", "[settings", r"not valid TOML.*line 2"),
    ],
)
def test_a_mistake_names_its_key_and_changes_nothing(cloud, site, old, new, message):
    assert old in SITE
    with pytest.raises(InputError, match=message) as raised:
        cloud.apply(site(SITE.replace(old, new)))
    assert "hush" not in str(raised.value)
    assert cloud.export() == ""


def test_the_gateway_reads_no_file_and_no_variable_for_a_caller(cloud, http, tmp_path):
    (secret := tmp_path / "secret").write_text("aHVzaA==")
    hook = '[subscriptions.s]\nquery = "ASK {?s ?p ?o}"\nwebhook = "http://h/"\n'
    for text in (
        f'[templates]\nt = "@{secret}"',
        f'{hook}secret_file = "{secret}"',
        f'{hook}secret_env = "PATH"',
    ):
        response = http.put("/setup", content=text)
        assert (response.status_code, "over HTTP" in response.text) == (400, True)
    assert http.put("/setup?dryrun=true", content=hook).status_code == 400
    assert cloud.export() == ""


def test_a_secret_is_referred_to(cloud, monkeypatch):
    text = '[subscriptions.s]\nquery = "ASK {?s ?p ?o}"\nwebhook_env = "HOOK"\nsecret_env = "KEY"'
    monkeypatch.setenv("HOOK", "https://hooks.example.org/hush")
    for key in "b2xk", "bmV3":
        monkeypatch.setenv("KEY", key)
        assert [each["key"] for each in cloud.apply(text)] == ["subscriptions.s"]
        state = cloud._session.loop.block(find_mailbox, cloud._session, "s")
        assert webhook_of(state).secret == f"whsec_{key}"
    monkeypatch.delenv("KEY")
    assert tomllib.loads(cloud.export())["subscriptions"]["s"].keys() == {
        "query",
        "webhook_env",
        "secret_env",
    }
    assert cloud.apply(cloud.export()) == []


def above(threshold, variables="?v", options=""):
    query = f"SELECT {variables} {{ ?s <urn:v> ?v FILTER(?v > {threshold}) }}"
    return f'[subscriptions.high]\nquery = "{query}"\n{options}'


def publish(publisher, *values):
    for value in values:
        publisher.publish(f"<urn:s> <urn:v> {value} .", "turtle")
    publisher.flush()


def test_a_new_threshold_keeps_the_mail_and_new_variables_do_not(cloud):
    cloud.apply(above(5))
    publish(publisher := cloud.publisher(), 6, 3, 7)
    (change,) = cloud.apply(above(1))
    assert change["notes"] == []
    assert [line[0] for line in change["diff"]] == ["-", "+"]
    publish(publisher, 2)
    with cloud.subscriber() as subscriber:
        reading = subscriber.subscribe(name="high")
        received = [reading.receive(30) for _ in range(3)]
    assert [(each.offset, int(each.bindings[0]["v"])) for each in received] == [
        (1, 6),
        (2, 7),
        (3, 2),
    ]

    publish(publisher, 9)
    (change,) = cloud.apply(above(1, "?s ?v"), dry_run=True)
    assert "as they have other variables" in change["notes"][0]
    assert cloud.subscriptions()[0]["offset"] == 4


def test_what_a_change_forgets_is_said(cloud):
    def notes(*arguments):
        return [note for each in cloud.apply(above(*arguments)) for note in each["notes"]]

    assert notes(1, "?s", 'key = "s"\nsilent = "1h"') == []
    assert notes(1, "?s", 'key = "s"\nsilent = "2h"') == []
    assert cloud.apply(above(" 1 ", " ?s", 'key = "s"\nsilent = "2h"')) == []
    assert notes(2, "?s", 'key = "s"\nsilent = "2h"') == ["forgets what it knows of each key"]
