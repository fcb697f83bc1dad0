"""WS-BaseNotification and WS-Eventing, through zeep and nothing but the gateway's WSDL."""

import uuid

import pytest
import rdflib
import requests
import zeep
from lxml import etree
from zeep.exceptions import Fault

from tests.cli.processes import PATIENCE_S, wait_until
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.test_webhooks import receiving
from tests.secure import secure_cloud

SPARQL = "http://www.w3.org/TR/sparql11-query/"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
SOAP = "http://schemas.xmlsoap.org/soap/envelope/"


class Broker:
    """Its events have a predicate of their own."""

    def __init__(self, url, version="", token=None, verify=True):
        session = requests.Session()
        session.trust_env, session.verify = False, verify
        session.auth = token and ("", token)
        self.client = zeep.Client(f"{url}/soap?wsdl", transport=zeep.Transport(session=session))
        self.version, self.ns = version, f"urn:t{uuid.uuid4().hex}:"

    def port(self, name, address=None):
        if address:
            return self.client.create_service(f"{{urn:eventcloud:}}{name}{self.version}", address)
        return self.client.bind("Broker", name + self.version)

    def rdf(self, value):
        about = f'<r:Description r:about="urn:s"><t:v>{value}</t:v></r:Description>'
        return etree.fromstring(f'<r:RDF xmlns:r="{RDF}" xmlns:t="{self.ns}">{about}</r:RDF>')

    def notify(self, *values):
        messages = [{"Message": {"_value_1": self.rdf(each)}} for each in values]
        self.port("NotificationConsumer").Notify(messages)

    def query(self, text='ASK { ?s t:v ?v FILTER(?v != "skip") }'):
        return {"_value_1": f"PREFIX t: <{self.ns}> {text}", "Dialect": SPARQL}

    def subscribe(self, address, *query, **more):
        wanted = {"MessageContent": self.query(*query)}
        producer = self.port("NotificationProducer")
        return producer.Subscribe(ConsumerReference={"Address": address}, Filter=wanted, **more)

    def pull_point(self):
        return self.port("CreatePullPoint").CreatePullPoint().Address

    def pull(self, address, **more):
        found = self.port("PullPoint", address).GetMessages(**more)
        return [value for each in found for value in values_in(each.Message._value_1)]


def values_in(rdf):
    graph = rdflib.Graph().parse(data=etree.tostring(rdf), format="xml")
    return sorted(str(each) for each in graph.objects())


def pushed(receiver):
    envelope = etree.fromstring(receiver.next()[1])
    return envelope, values_in(envelope.find(f".//{{{RDF}}}RDF"))


@pytest.fixture(scope="module")
def served(shared_cloud, tmp_path_factory):
    folder = tmp_path_factory.mktemp("soap")
    with receiving() as receiver:
        flags = "--soap", "--allow-webhook", receiver.host
        with running_gateway(shared_cloud.address, folder, *flags) as gateway:
            yield gateway, receiver


@pytest.mark.parametrize("version", ["", "12"])
def test_zeep_subscribes_publishes_and_pulls(served, shared_cloud, version):
    broker = Broker(served[0].url, version)
    point = broker.pull_point()
    made = broker.subscribe(point)
    assert made.TerminationTime is None
    with shared_cloud.subscriber() as subscriber:
        ours = subscriber.subscribe(f"SELECT ?v {{ ?s <{broker.ns}v> ?v }}")
        broker.notify("a &lt;&amp;&#13; é", "skip", "b")
        assert str(ours.receive(timeout=PATIENCE_S).bindings[0]["v"]) == "a <&\r é"
    with shared_cloud.publisher() as publisher:
        publisher.publish(f'<urn:s> <{broker.ns}v> "c" .', "turtle")
    assert broker.pull(point, MaximumNumber=0) == []
    first = broker.pull(point, MaximumNumber=1)
    assert sorted(first + broker.pull(point)) == ["a <&\r é", "b", "c"]
    assert (len(first), broker.pull(point)) == (1, [])

    manager = broker.port("SubscriptionManager", made.SubscriptionReference.Address)
    renewed = manager.Renew("PT1H")
    assert round((renewed.TerminationTime - renewed.CurrentTime).total_seconds(), -2) == 3600
    manager.Unsubscribe()
    broker.subscribe(point, 'CONSTRUCT { ?s t:w "made" } { ?s t:v ?v }')
    broker.notify("d")
    assert broker.pull(point) == ["made"]
    broker.port("PullPoint", point).DestroyPullPoint()
    for call in manager.Unsubscribe, lambda: broker.pull(point):
        with pytest.raises(Fault) as raised:
            call()
        assert raised.value.detail[0].tag.endswith("ResourceUnknownFault")


def test_each_protocols_events_are_pushed_to_the_others_subscribers(served, shared_cloud):
    gateway, receiver = served
    broker = Broker(gateway.url)
    mark = etree.fromstring('<m:mark xmlns:m="urn:m">7</m:mark>')
    to = {"Address": receiver.url, "ReferenceParameters": {"_value_1": [mark]}}
    made = broker.port("EventSource").Subscribe({"NotifyTo": to}, "PT1H", broker.query())
    broker.notify("skip", "one")
    envelope, values = pushed(receiver)
    assert (values, envelope[1][0].tag) == (["one"], f"{{{RDF}}}RDF")
    assert envelope.findtext("*/{urn:m}mark") == "7"
    assert envelope.find("*/{urn:eventcloud:}Event").get("source") == "soap"
    with shared_cloud.publisher() as publisher:
        publisher.publish(f'<urn:s> <{broker.ns}v> "\\u0001" .', "turtle")
    assert "XML cannot hold" in pushed(receiver)[1][0]
    manager = broker.port("EventingManager", made.SubscriptionManager.Address)
    assert (manager.Renew("PT0S"), manager.GetStatus()) == ("PT0S", "PT0S")
    manager.Unsubscribe()

    made = broker.subscribe(receiver.url)
    broker.port("EventSink").Publish(list(broker.rdf("two")))
    while (last := pushed(receiver))[1] != ["two"]:  # the renewal may have caused a repeat
        assert "XML cannot hold" in last[1][0]
    assert last[0][1][0].tag.endswith("}Notify")
    broker.port("SubscriptionManager", made.SubscriptionReference.Address).Unsubscribe()


def test_a_subscription_ends_at_its_termination_time(served, shared_cloud):
    broker = Broker(served[0].url)
    address = broker.subscribe(point := broker.pull_point()).SubscriptionReference.Address
    broker.notify("in time")
    broker.port("SubscriptionManager", address).Renew("PT0.001S")
    broker.notify("too late")
    assert broker.pull(point) == ["in time"]
    name = address.partition("/subscriptions/")[2]
    wait_until(lambda: served[0].http.get(f"/subscriptions/{name}").status_code == 404)


def post(gateway, body, header="", prolog=""):
    names = f'xmlns:s="{SOAP}" xmlns:a="http://www.w3.org/2005/08/addressing" '
    names += (
        'xmlns:n="http://docs.oasis-open.org/wsn/b-2" xmlns:e="http://www.w3.org/2011/03/ws-evt"'
    )
    text = f"<s:Envelope {names}><s:Header>{header}</s:Header><s:Body>{body}</s:Body></s:Envelope>"
    return gateway.http.post("/soap", content=prolog + text, headers={"content-type": "text/xml"})


def test_a_repeated_message_is_published_once(served, shared_cloud):
    broker = Broker(served[0].url)
    header = f"<a:MessageID>{broker.ns}</a:MessageID>"
    answers = [post(served[0], etree.tostring(broker.rdf(v)).decode(), header) for v in (1, 1, 2)]
    assert [each.status_code for each in answers] == [202, 202, 500]
    assert shared_cloud.putget().count(predicate=f"{broker.ns}v") == 1


TO = "<n:ConsumerReference><a:Address>RECEIVER</a:Address></n:ConsumerReference>"
QUERY = f'<n:Filter><n:MessageContent Dialect="{SPARQL}">SELEKT</n:MessageContent></n:Filter>'
PAST = "<n:InitialTerminationTime>2001-01-01T00:00:00Z</n:InitialTerminationTime>"
DELIVERY = "<e:Delivery><e:NotifyTo><a:Address>RECEIVER</a:Address></e:NotifyTo></e:Delivery>"


@pytest.mark.parametrize(
    ("body", "header", "expected"),
    [
        ("<n:Nothing/>", "", "wsa:ActionNotSupported"),
        ("<unclosed>", "", "not well-formed"),
        ("<n:Notify/>", '<x xmlns="urn:x" s:mustUnderstand="1"/>', "s:MustUnderstand"),
        ("<n:Notify/>", "<a:ReplyTo><a:Address>urn:x</a:Address></a:ReplyTo>", "OnlyAnonymous"),
        ("<n:Notify><n:NotificationMessage/></n:Notify>", "", "one rdf:RDF"),
        (f"<n:Subscribe>{TO}{QUERY}</n:Subscribe>", "", "InvalidMessageContentExpressionFault"),
        (
            f"<n:Subscribe>{TO}<n:Filter><n:TopicExpression/></n:Filter></n:Subscribe>",
            "",
            "InvalidFilter",
        ),
        (f"<n:Subscribe>{TO}{PAST}</n:Subscribe>", "", "UnacceptableInitialTerminationTimeFault"),
        (
            f"<e:Subscribe>{DELIVERY}<e:Filter>/x</e:Filter></e:Subscribe>",
            "",
            "FilteringRequestedUn",
        ),
        (
            f"<e:Subscribe>{DELIVERY}<e:Expires>soon</e:Expires></e:Subscribe>",
            "",
            "ExpirationValue",
        ),
        ("<e:Renew/>", "", "wse:UnknownSubscription"),
    ],
)
def test_bad_input_gets_its_fault(served, body, header, expected):
    answer = post(served[0], body.replace("RECEIVER", served[1].url), header)
    fault = etree.fromstring(answer.content).find(f"*/{{{SOAP}}}Fault")
    assert (answer.status_code, expected in etree.tostring(fault).decode()) == (500, True)


def test_no_entity_is_expanded(served, tmp_path):
    (secret := tmp_path / "secret").write_text("the secret")
    for entity in f'SYSTEM "{secret.as_uri()}"', '"the secret"':
        prolog = f"<!DOCTYPE x [<!ENTITY e {entity}>]>"
        answer = post(served[0], "<n:Notify/>", "<a:MessageID>&e;</a:MessageID>", prolog)
        assert "document type" in answer.text
        assert "the secret" not in answer.text


def test_tokens_and_allowed_hosts_apply(tmp_path):
    with (
        receiving() as receiver,
        secure_cloud(tmp_path, peers=1) as cloud,
        running_gateway(
            cloud.address, tmp_path, "--soap", "--keys", cloud.keys, verify=cloud.https_context()
        ) as gateway,
    ):

        def broker(*rights):
            return Broker(gateway.url, token=rights and cloud.token(*rights), verify=str(cloud.ca))

        owner = broker("subscribe", "write")
        owner.subscribe(point := owner.pull_point())
        for refused, cause in [
            (lambda: broker().notify("x"), "needs a token"),
            (lambda: broker("subscribe").notify("x"), "write"),
            (lambda: broker("subscribe").pull(point), "someone else"),
            (lambda: owner.subscribe(receiver.url), "--allow-webhook"),
        ]:
            with pytest.raises(Fault, match=cause):
                refused()
        owner.notify("mine")
        broker("write").notify("another holder has a source of its own")
        assert owner.pull(point) == ["mine"]
