"""Signing and encryption as programs and people use them, on real processes."""

import json
import uuid
from base64 import b64decode, b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from rdflib import RDF, Literal, URIRef

import eventcloud
from eventcloud.proxies.signing.encryption import decrypted, encrypted
from eventcloud.proxies.signing.keys import write_pair
from eventcloud.rdf.terms import XSD
from tests.cli.processes import PATIENCE_S, values

KEY = Ed25519PrivateKey.generate()
TRUST = {"source": KEY.public_key()}
ANY = "SELECT * { ?s ?p ?o }"


def test_the_commands_sign_encrypt_verify_and_decrypt(cli):
    cli("keys", "pair", "station")
    assert (cli.folder / "station.key").stat().st_mode & 0o077 == 0
    write_pair(cli.folder / "nurse", X25519PrivateKey.generate())
    hidden = "--encrypt", cli.value, "--reader", "nurse.pub"
    events = cli.file("events.nq", cli.events([1, 2]))
    cli("publish", events, "--source", cli.name, "--sign", "station.key", *hidden)
    assert cli("verify", cli.name, "--trust", f"{cli.name}=station.pub").stdout.startswith("2:")
    with eventcloud.connect(cli.address) as cloud:
        stored = [quad[2] for quad in cloud.putget().get(predicate=cli.value)]
        assert [str(each.datatype) for each in stored] == ["urn:eventcloud:encrypted"] * 2
        for number, key in (3, None), (4, cli.folder / "station.key"):
            with cloud.publisher(cli.name, signing_key=key) as publisher:
                publisher.publish(cli.events([number]))
        with pytest.raises(eventcloud.IntegrityError, match="3: it is not signed"):
            cloud.verify(cli.name)
        assert cloud.verify(cli.name, after=3)["head"] == publisher.head
    checked = "--trust", f"{cli.name}=station.pub", "--decrypt", "nurse.key"
    result = cli("subscribe", cli.values_query, "--since=start", "--count=3", *checked, status=1)
    assert values(map(json.loads, result.stdout.splitlines())) == [1, 2, 4]
    assert "refused publication 3" in result.stderr


def test_encrypt_checks_a_file_before_sending_and_warns_of_a_property_that_it_lacks(cli):
    write_pair(cli.folder / "nurse", X25519PrivateKey.generate())
    hidden = "--reader", "nurse.pub", "--encrypt", cli.value
    bad = cli.file("bad.nq", f"{cli.events([1])}<urn:s> {cli.value} <urn:o> <urn:g> .\n")
    assert "bad.nq: only a literal can be encrypted" in cli.refusal("publish", bad, *hidden)
    with eventcloud.connect(cli.address) as cloud:
        assert cloud.putget().count(predicate=cli.value) == 0
    good = cli.file("good.nq", cli.events([1]))
    (warning,) = cli(
        "publish", good, *hidden, "--encrypt=urn:typo", "--dry-run"
    ).stderr.splitlines()
    assert "no event has <urn:typo>" in warning


@pytest.mark.parametrize("form", ["file", "quads on stdin", "rows on stdin"])
@pytest.mark.parametrize("given", ["urn:x:heartRat", "http://x.org/heartrate"])
def test_a_misspelt_property_is_refused_before_its_value_is_sent(cli, given, form):
    write_pair(cli.folder / "nurse", X25519PrivateKey.generate())
    text = '<urn:ann> <urn:x:age> "7" <urn:f> .\n<urn:ann> <urn:x:heartRate> "72" <urn:g> .\n'
    arguments = [cli.file("a.nq", text) if form == "file" else "-"]
    if form == "rows on stdin":
        text = "age,rate\n7,\n,72\n"
        template = "<urn:ann> <urn:x:age> {age} ; <urn:x:heartRate> {rate} ."
        arguments += "--template", cli.file("rows.ttl", template)
    options = "--reader", "nurse.pub", "--encrypt", given
    refusal = cli("publish", *arguments, *options, stdin=text, status=2).stderr
    assert "<urn:x:heartRate> would stay readable" in refusal
    with eventcloud.connect(cli.address) as cloud:
        assert cloud.putget().count(predicate="urn:x:heartRate") == 0


def test_a_stream_may_have_a_like_property_before_the_one_to_encrypt(cli):
    resume = resumer(cli, "-")
    like = f'<urn:ann> {cli.value[:-1]}Max> "180" <urn:{cli.name}:limits> .\n'
    assert "published 2 events" in resume(like + cli.events([1]))
    assert "published 1 event" in resume(like + cli.events([1]) + like.replace("180", "170"))


def resumer(cli, path, *more):
    """Resumes an encrypted import of some text, and gives its stderr."""
    write_pair(cli.folder / "nurse", X25519PrivateKey.generate())
    options = "--source", cli.name, "--resume", "--reader=nurse.pub", "--encrypt", cli.value

    def resume(text, **expected):
        cli.file("events.nq", text)
        return cli("publish", path, *options, *more, stdin=text, **expected).stderr

    return resume


@pytest.mark.parametrize("path", ["events.nq", "-"])
def test_a_resume_notices_a_change_in_an_encrypted_literal(cli, path):
    resume = resumer(cli, path)
    assert "published 1 event" in resume(cli.events([1]))
    changed = cli.events([1, 2]).replace('"1"', '"another"')
    assert "encrypted literals have changed" in resume(changed, status=2)
    assert "published 1 event" in resume(cli.events([1, 2]))
    assert cli.count("-p", cli.value) == 2


def test_a_resume_sends_left_over_triples_again_only_if_an_encrypted_literal_changed(cli):
    resume = resumer(cli, "events.nq", "--split-on", "urn:Reading")
    text = f'<urn:r> a <urn:Reading> .\n<urn:s> {cli.value} "1" .\n'
    text = text.replace(" a ", f" <{RDF.type}> ")
    assert "published 2 events" in resume(text)
    assert "published 0 events" in resume(text)
    assert "published 1 event" in resume(text.replace('"1"', '"2"'))


@pytest.mark.parametrize("path", ["events.nq", "-"])
def test_what_peers_keep_for_a_resume_tests_no_guess_of_an_encrypted_literal(cli, path):
    resume, right = resumer(cli, path), cli.events([1])
    assert "published 1 event" in resume(right)
    stranger = {"status": 2, "env": {"XDG_STATE_HOME": str(cli.folder / "stranger")}}
    refusal = resume(right, **stranger)
    assert "resume.key" in refusal
    assert resume(right.replace('"1"', '"another"'), **stranger) == refusal
    assert (cli.folder / "stranger/eventcloud/resume.key").stat().st_mode & 0o777 == 0o600


def test_encrypting_needs_no_folder_that_can_be_written_to(cli):
    resume, env = resumer(cli, "events.nq"), {"XDG_STATE_HOME": "/dev/null/state"}
    assert "published 1 event" in resume(cli.events([1]), env=env)
    assert "resume.key" in resume(cli.events([1, 2]), env=env, status=2)


def test_a_new_file_is_not_taken_for_a_moved_one_by_what_encryption_leaves(cli):
    write_pair(cli.folder / "nurse", X25519PrivateKey.generate())
    options = "--source", cli.name, "--resume", "--reader=nurse.pub", "--encrypt", cli.value
    cli("publish", cli.file("a.ttl", f"<urn:s> {cli.value} 5 ."), *options)
    refused = cli.refusal("publish", cli.file("b.ttl", f"<urn:s> {cli.value} 7 ."), *options)
    assert "but for its encrypted literals" in refused


def test_the_wrong_key_does_not_use_up_a_backlog(cli):
    write_pair(cli.folder / "right", KEY)
    write_pair(cli.folder / "wrong", Ed25519PrivateKey.generate())
    with eventcloud.connect(cli.address) as cloud:
        trust = {cli.name: KEY.public_key()}
        cloud.subscriber().subscribe(cli.values_query, name=cli.name, trust=trust).close()
        with cloud.publisher(cli.name, signing_key=KEY) as publisher:
            publisher.publish(cli.events([1]))
    reading = "subscribe", cli.values_query, "--name", cli.name, "--idle=0.2", "--trust"
    assert "refused publication 1" in cli(*reading, f"{cli.name}=wrong.pub", status=1).stderr
    assert values(cli.json_lines(*reading, f"{cli.name}=right.pub")) == [1]


def test_a_damaged_literal_does_not_take_the_rest_of_its_notification_along(cli):
    nurse, doctor = X25519PrivateKey.generate(), X25519PrivateKey.generate()
    write_pair(cli.folder / "nurse", nurse)
    own, foreign = (eventcloud.encrypt(72, each.public_key()) for each in (nurse, doctor))
    damaged = Literal(own[:-8], datatype=own.datatype)
    with eventcloud.connect(cli.address) as cloud, cloud.publisher(cli.name) as publisher:
        publisher.publish(f"[] {cli.value} {own.n3()}, {foreign.n3()}, {damaged.n3()} .", "turtle")
    options = "--since=start", "--count=1", "--decrypt=nurse.key"
    result = cli("subscribe", cli.values_query, *options, status=1)
    found = {row["v"]["value"] for row in json.loads(result.stdout)["bindings"]}
    assert found == {"72", str(foreign), str(damaged)}
    assert f"publication 1 of source '{cli.name}': an encrypted literal is damaged" in result.stderr


def test_each_kind_of_query_and_mode_is_verified(shared_cloud):
    name = uuid.uuid4().hex
    p, trust = f"<urn:{name}>", {name: [KEY.public_key()]}
    with shared_cloud.subscriber() as subscriber:
        queries = [
            (f"SELECT (SUM(?v) AS ?n) {{ ?s {p} ?v }} GROUP BY ?s", "bindings"),
            (f"SELECT ?v {{ GRAPH <urn:{name}:g> {{ ?s {p} ?v }} }} LIMIT 1", "bindings"),
            (
                f"CONSTRUCT {{ ?s <urn:has> [] }} {{ ?s {p} 1 FILTER NOT EXISTS {{ ?s a ?c }} }}",
                "event",
            ),
            (f"ASK {{ ?s {p}+ 2 }}", "signal"),
        ]
        pairs = [
            [subscriber.subscribe(q, mode=m, trust=t) for t in (trust, None)] for q, m in queries
        ]
        with shared_cloud.publisher(name, signing_key=KEY) as publisher:
            long = "é" * 600_000  # so that the batch goes in parts
            publisher.publish(f'[] {p} 1, 2; <urn:p> "{long}" .', "turtle", graph=f"urn:{name}:g")
        for pair in pairs:
            verified, plain = (each.receive(PATIENCE_S) for each in pair)
            assert (verified.rows, verified.event) == (plain.rows, plain.event)
    assert shared_cloud.verify(name, KEY.public_key())["head"] == publisher.head
    shared_cloud.putget().delete(graph=f"urn:{name}:g")


@pytest.mark.parametrize(
    ("query", "options"),
    [
        (ANY, {"window": "1m"}),
        (ANY, {"vocabulary": True}),
        (ANY, {"name": "shared", "group": True}),
        ("SELECT * { ?s ?p ?o FILTER EXISTS { GRAPH <urn:known> { ?s a ?c } } }", {}),
        ("SELECT * { GRAPH <urn:a> { ?s ?p ?o } GRAPH <urn:b> { ?s a ?c } }", {}),
        ("SELECT * { ?s ?p ?o FILTER(?o < NOW()) }", {}),
        ("SELECT (SUM(RAND()) AS ?n) { ?s ?p ?o }", {}),
        ("SELECT ?s { ?s ?p ?o } ORDER BY uuid() LIMIT 1", {}),
    ],
)
def test_what_cannot_be_verified_is_refused(shared_cloud, query, options):
    with pytest.raises(eventcloud.UnsupportedError, match="cannot be verified"):
        shared_cloud.subscriber().subscribe(query, trust=TRUST, **options)


def test_a_wrong_key_or_argument_is_named(shared_cloud, tmp_path):
    private, public = write_pair(tmp_path / "pair", KEY)
    publisher, subscribe = shared_cloud.publisher, shared_cloud.subscriber().subscribe
    for cause, call in {
        "exists already": lambda: write_pair(tmp_path / "pair", KEY),
        "is a public signing key": lambda: publisher("s", signing_key=public),
        "is a private signing key": lambda: subscribe(ANY, trust={"s": private}),
        "cannot read": lambda: publisher("s", signing_key=tmp_path / "none"),
        "not a key in PEM": lambda: publisher("s", signing_key=b"rubbish"),
        "as bytes$": lambda: publisher("s", signing_key=private.read_text()),
        "named source": lambda: publisher(signing_key=private),
        "spool": lambda: publisher("s", signing_key=private, spool=tmp_path / "spool"),
        "at least one": lambda: subscribe(ANY, trust={}),
        "none was given": lambda: subscribe(ANY, trust={"s": []}),
        "not a mapping": lambda: shared_cloud.verify("s", TRUST),
        "low order": lambda: eventcloud.encrypt(1, X25519PublicKey.from_public_bytes(bytes(32))),
        "not a head": lambda: shared_cloud.verify("s", head="7"),
        "published nothing": lambda: shared_cloud.verify(uuid.uuid4().hex),
        "only a literal": lambda: eventcloud.encrypt(
            URIRef("urn:a"), X25519PrivateKey.generate().public_key()
        ),
    }.items():
        with pytest.raises(eventcloud.InputError, match=cause):
            call()


@pytest.mark.parametrize(
    "value", [Literal('a "né"\n', lang="fr"), Literal("007", None, f"{XSD}integer", False)]
)
def test_only_the_chosen_readers_get_a_literal_back(value):
    *readers, stranger = (X25519PrivateKey.generate() for _ in range(3))
    hidden = eventcloud.encrypt(value, [each.public_key() for each in readers])
    assert [eventcloud.decrypt(hidden, each) for each in readers] == [value, value]
    assert hidden != eventcloud.encrypt(value, [each.public_key() for each in readers])
    with pytest.raises(eventcloud.AccessError):
        eventcloud.decrypt(hidden, stranger)
    data = b64decode(hidden)
    for at in range(len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]:
            altered = Literal(b64encode(damaged).decode(), datatype=hidden.datatype)
            with pytest.raises(eventcloud.Error):
                eventcloud.decrypt(altered, readers[0])


@pytest.mark.parametrize("content", ['"\\q"', '"\\uD800"', '"open', '"a"@en .\n', '"a"^^<no iri>'])
def test_what_decrypts_to_no_sound_literal_is_damaged(content):
    reader = X25519PrivateKey.generate()
    with pytest.raises(eventcloud.IntegrityError, match="damaged"):
        decrypted(encrypted(content, [reader.public_key()]), reader)


def test_a_literal_of_the_first_format_still_decrypts():
    stored = Literal(
        "AQHqJHhEGHSddHojIBtMVHkGqF2TUkWrF1f0qyalloH1WGmFxO6ValeZHnvD7M6btBDJywFSJTaolmxiHaY4VsGX"
        "CnbsB7HBAg/PNbyy/trffTkWImknQbyErWZrFa4lvpT59/4L2V0B9U+VKhhvSI/BtNBfCqi9XafiNnUGZ6lLb1qh"
        "1m5Mz0W5iMTiZFLXtpM=",
        datatype="urn:eventcloud:encrypted",
    )
    assert (
        eventcloud.decrypt(stored, X25519PrivateKey.from_private_bytes(bytes(range(32)))).value
        == 72
    )
