"""What tests of subscriptions over HTTP share: a topic of their own, and a reader of SSE."""

import json
import uuid
from contextlib import contextmanager


class Topic:
    """Numbered events that only its query matches."""

    def __init__(self, cloud):
        self.name = f"topic-{uuid.uuid4().hex}"
        self.query = f"SELECT ?n {{ ?s <urn:{self.name}> ?n }}"
        self._cloud = cloud

    def publish(self, values):
        with self._cloud.publisher(self.name) as publisher:
            for value in values:
                graph = f"<urn:{uuid.uuid4().hex}>"
                publisher.publish(f'<urn:s> <urn:{self.name}> "{value}" {graph} .', "nquads")

    def subscriptions(self):
        return [each for each in self._cloud.subscriptions() if each["query"] == self.query]


def value_of(notification):
    return notification["bindings"][0]["n"]["value"]


def offset_of(event):
    return int(event["id"].partition("-")[0])


def events_in(lines):
    event = {}
    for line in lines:
        field, _, value = line.rstrip("\n").partition(": ")
        if field:
            event[field] = json.loads(value) if field == "data" else value
        elif event:
            yield event
            event = {}


@contextmanager
def event_stream(gateway, after=None, headers=(), **parameters):
    headers = dict(headers) | ({} if after is None else {"Last-Event-ID": str(after)})
    with gateway.http.stream("GET", "/subscribe", params=parameters, headers=headers) as response:
        assert response.status_code == 200, response.read()
        assert response.headers["content-type"].startswith("text/event-stream")
        yield events_in(response.iter_lines())
