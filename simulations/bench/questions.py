"""The queries of the benchmark: what dashboards and analysts ask of a home's readings."""

from eventcloud.simulations.bench.readings import MODEL, PREFIXES, Readings, time_literal

LOOKUPS = "point", "star", "one event"
"""These are compared with the faster of the other stores, and are not in the mean."""
EXPORTS = "full export", "sorted export"
OF_EVERYTHING = "count of all", "count by predicate", *EXPORTS
"""Any event at all changes their answers."""

_PROLOGUE = "".join(f"PREFIX {name}: <{iri}> " for name, iri in PREFIXES.items())
_VALUE = "sosa:hasResult/qudt:numericValue ?v"
_READING = f"?o sosa:madeBySensor ?sensor ; {_VALUE}"
_KITCHEN = f"?o sosa:madeBySensor osh:Kitchen-temp-Sensor ; sosa:resultTime ?t ; {_VALUE}"
_HOUR_S, _DAY_S = 3600, 86_400


def questions(readings: Readings, events: int, turn: int) -> dict[str, str]:
    """By name. Those with a constant ask for something else each turn."""
    number = (1 + turn) * 7919 % events
    event, start_s = readings.name(number), readings.in_order[number % len(readings.in_order)][0]

    def during(length_s: int) -> str:
        return f"FILTER(?t >= {time_literal(start_s)} && ?t < {time_literal(start_s + length_s)})"

    queries = {
        "point": f"SELECT ?t {{ {event} sosa:resultTime ?t }}",
        "star": f"""SELECT ?class ?t ?v ?unit {{ {event} a ?class ; sosa:resultTime ?t ;
            sosa:hasResult [ qudt:numericValue ?v ; qudt:unit ?unit ] }}""",
        "one event": f"SELECT ?s ?p ?o {{ GRAPH {event} {{ ?s ?p ?o }} }}",
        "count of all": "SELECT (COUNT(*) AS ?n) { ?s ?p ?o }",
        "count of a class": "SELECT (COUNT(*) AS ?n) { ?o a sosa:Observation }",
        "count by predicate": "SELECT ?p (COUNT(*) AS ?n) { ?s ?p ?o } GROUP BY ?p",
        "count by sensor": """SELECT ?sensor (COUNT(*) AS ?n) { ?o sosa:madeBySensor ?sensor }
            GROUP BY ?sensor""",
        "statistics by sensor": f"""SELECT ?sensor (AVG(?v) AS ?mean) (MIN(?v) AS ?low)
            (MAX(?v) AS ?high) {{ {_READING} }} GROUP BY ?sensor""",
        "latest by sensor": f"""SELECT ?sensor ?t ?v {{
            {{ SELECT ?sensor (MAX(?at) AS ?t) {{ [] sosa:madeBySensor ?sensor ;
                sosa:resultTime ?at }} GROUP BY ?sensor }}
            {_READING} ; sosa:resultTime ?t }}""",
        "ten highest": """SELECT ?o ?v { ?o sosa:hasResult [ qudt:unit unit:DEG_C ;
            qudt:numericValue ?v ] } ORDER BY DESC(?v) ?o LIMIT 10""",
        "twenty newest": "SELECT ?o ?t { ?o sosa:resultTime ?t } ORDER BY DESC(?t) ?o LIMIT 20",
        "over a threshold": f"""SELECT ?sensor (COUNT(*) AS ?n) {{ {_READING} FILTER(?v > 25) }}
            GROUP BY ?sensor""",
        "one hour": f"SELECT ?o ?t ?v {{ ?o sosa:resultTime ?t ; {_VALUE} {during(_HOUR_S)} }}",
        "a sensor's week": f"SELECT ?t ?v {{ {_KITCHEN} {during(7 * _DAY_S)} }} ORDER BY ?t",
        "a sensor's daily means": f"""SELECT ?day (AVG(?v) AS ?mean) {{ {_KITCHEN} }}
            GROUP BY (SUBSTR(STR(?t), 1, 10) AS ?day) ORDER BY ?day""",
        "means by hour of day": """SELECT ?hour (AVG(?v) AS ?mean) { ?o sosa:resultTime ?t ;
            sosa:hasResult [ qudt:unit unit:LUX ; qudt:numericValue ?v ] }
            GROUP BY (HOURS(?t) AS ?hour)""",
        "histogram": """SELECT ?bin (COUNT(*) AS ?n) { ?r qudt:numericValue ?v }
            GROUP BY (FLOOR(?v / 10) AS ?bin)""",
        "distinct units": """SELECT DISTINCT ?sensor ?unit { ?o sosa:madeBySensor ?sensor ;
            sosa:hasResult/qudt:unit ?unit }""",
        "distinct times": "SELECT (COUNT(DISTINCT ?t) AS ?n) { ?o sosa:resultTime ?t }",
        "without a sensor": """SELECT (COUNT(*) AS ?n) { ?o sosa:resultTime ?t
            FILTER NOT EXISTS { ?o sosa:madeBySensor ?sensor } }""",
        "silent sensors": f"""SELECT ?sensor {{ ?sensor a sosa:Sensor MINUS {{
            ?o sosa:madeBySensor ?sensor ; sosa:resultTime ?t {during(_HOUR_S)} }} }}""",
        "optional actuator": """SELECT ?actuator (COUNT(*) AS ?n) { ?o sosa:resultTime ?t
            OPTIONAL { ?o sosa:madeByActuator ?actuator } } GROUP BY ?actuator""",
        "text in a sensor's name": """SELECT (COUNT(*) AS ?n) { ?o sosa:madeBySensor ?sensor
            FILTER CONTAINS(LCASE(STR(?sensor)), "humid") }""",
        "regex on events' names": """SELECT ?o { ?o a sosa:Observation
            FILTER REGEX(STR(?o), "Toilet.*77$") }""",
        "choice of paths": """SELECT ?device (COUNT(*) AS ?n) {
            ?o sosa:madeBySensor|sosa:madeByActuator ?device } GROUP BY ?device""",
        "closure in the model": f"""SELECT (COUNT(*) AS ?n) {{ GRAPH <{MODEL}> {{
            osh:Building1 (bot:hasSpace|bot:containsElement)+ ?sensor }}
            ?o sosa:madeBySensor ?sensor }}""",
        "means by room": f"""SELECT ?room ?kind (AVG(?v) AS ?mean) {{
            GRAPH <{MODEL}> {{ ?room bot:containsElement ?sensor }} ?o sosa:madeBySensor ?sensor ;
            sosa:hasResult [ qudt:hasQuantityKind ?kind ; qudt:numericValue ?v ] }}
            GROUP BY ?room ?kind""",
        "full export": "SELECT ?s ?p ?o { ?s ?p ?o }",
        "sorted export": "SELECT ?s ?p ?o { ?s ?p ?o } ORDER BY ?s",
    }
    return {name: _PROLOGUE + text for name, text in queries.items()}
