"""The dashboard and the recipe for Grafana fit what a real gateway gives."""

import re
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[4]


def test_every_metric_of_the_dashboard_exists(gateway):
    used = set(re.findall(r"eventcloud_\w+", (ROOT / "deploy/grafana/dashboard.json").read_text()))
    gateway.http.get("/metrics")  # so that a request has been counted
    given = set(re.findall(r"eventcloud_\w+", gateway.http.get("/metrics").text))
    assert len(used) > 10
    assert used - given == set()


def test_the_recipes_query_gives_a_time_series(gateway, shared_cloud):
    guide = (ROOT / "docs/guides/notebooks-and-grafana.md").read_text()
    query = re.search(r"```sparql\n(.*?)```", guide, re.DOTALL)[1]
    query = query.replace("${__from:date:iso}", "1991-03-01T08:00:00.000Z")
    query = query.replace("${__to:date:iso}", "1991-03-01T10:00:00.000Z")
    sensor = f"urn:{uuid.uuid4()}"
    readings = (
        f"""[] sosa:madeBySensor <{sensor}> ; sosa:hasSimpleResult {value} ;
            sosa:resultTime "1991-03-01T{time}:00Z"^^xsd:dateTime ."""
        for time, value in [("08:10", 20), ("08:50", 23), ("09:00", 1.5), ("10:00", 9)]
    )
    shared_cloud.putget().update(f"INSERT DATA {{ GRAPH <{sensor}> {{ {' '.join(readings)} }} }}")
    answer = gateway.http.get("/sparql", params={"format": "csv", "query": query})
    assert answer.text.split() == [
        "time,sensor,mean",
        f"1991-03-01T08:00:00Z,{sensor},21.5",
        f"1991-03-01T09:00:00Z,{sensor},1.5",
    ]
