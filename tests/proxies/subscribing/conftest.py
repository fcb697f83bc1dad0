import uuid

import pytest

from tests.proxies.gateway.conftest import gateway  # noqa: F401


class Site:
    """Readings under predicates of their own, so that tests can share a cloud."""

    def __init__(self, cloud):
        self.cloud, self.name = cloud, uuid.uuid4().hex
        self.prefix = f"PREFIX : <urn:{self.name}:> "
        self.at, self.count = f"<urn:{self.name}:at>", 0

    def text(self, sensor, value, time):
        self.count += 1
        at = f'"2026-01-01T{time}:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime>'
        reading = f":o{self.count} :by :{sensor} ; :v {value} ; :at {at}"
        return f"{self.prefix} :e{self.count} {{ {reading} }}"

    def publish(self, *readings, source="a"):
        with self.cloud.publisher(f"{self.name}-{source}") as publisher:
            for each in readings:
                publisher.publish(self.text(*each), "trig")

    def subscribe(self, query, **options):
        return self.cloud.subscriber().subscribe(self.prefix + query, name=self.name, **options)

    def rows(self, query):
        found = self.cloud.putget().query(self.prefix + query)
        return sorted(
            tuple(str(cell).rpartition(f"{self.name}:")[2] for cell in row) for row in found
        )


@pytest.fixture
def site(shared_cloud):
    yield (made := Site(shared_cloud))
    for each in shared_cloud.subscriptions():
        if made.name in each["name"]:
            shared_cloud.subscriber().unsubscribe(each["name"])
