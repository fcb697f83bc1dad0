"""Seeded random data and queries, and the answers of an independent engine, pyoxigraph.

    random = Random(seed)
    quads, text = random_quads(random), QueryGenerator(random).query()
    assert canonical(our_rows) == independent_answer(quads, text, strict_default_graph=False)

The vocabulary is tiny, so that patterns often match. Literals are in canonical form, since
pyoxigraph's store rewrites others.
"""

from collections import Counter

import pyoxigraph

from eventcloud.rdf.terms import XSD, literal
from tests.sparql.sources import EX, term_of
from tests.sparql.w3c import by_number

NODES = [f"<{EX}{name}>" for name in "abcd"]
PREDICATES = [f"<{EX}{name}>" for name in "pqr"]
GRAPHS = [f"<{EX}g1>", f"<{EX}g2>", NODES[0]]
LITERALS = [
    *(literal(str(number), XSD + "integer") for number in (1, 2, 3)),
    literal("2.5", XSD + "decimal"),
    literal("ab"),
    literal("b", language="en"),
]
VARIABLES = ["?w", "?x", "?y", "?z"]


def random_triple(random):
    objects = NODES if random.random() < 0.6 else LITERALS
    return random.choice(NODES), random.choice(PREDICATES), random.choice(objects)


def random_quads(random, count=40):
    graphs = ["", "", *GRAPHS]
    return list({(*random_triple(random), random.choice(graphs)): None for _ in range(count)})


class QueryGenerator:
    """Writes SELECT queries whose answer, as a bag, SPARQL fixes.

    With `portable`, it avoids what pyoxigraph gets wrong or what the standard leaves open; each
    such place says what. `graph_names` are what GRAPH may be followed by.
    """

    def __init__(self, random, *, portable=True, graph_names=("?g", "?g", "?x", *GRAPHS[:2])):
        self.random = random
        self.portable = portable
        # Inside GRAPH ?x, pyoxigraph takes ?x for bound.
        self.graph_names = [name for name in graph_names if not (portable and name in VARIABLES)]
        self.bound_count = 0

    def chance(self, probability):
        return self.random.random() < probability

    def variable(self):
        if self.bound_count and self.chance(0.1):
            return f"?b{self.random.randint(1, self.bound_count)}"
        return self.random.choice(VARIABLES)

    def constant(self):
        return self.random.choice(NODES + LITERALS)

    def query(self, depth=2):
        where = self.group(depth)
        names = " ".join(self.random.sample([*VARIABLES, "?g", "?b1"], self.random.randint(1, 4)))
        if self.chance(0.15):
            key, argument = self.random.choice(VARIABLES), self.random.choice(VARIABLES)
            aggregates = ["COUNT(*)", f"COUNT({argument})", f"COUNT(DISTINCT {argument})"]
            aggregates += [f"{name}(COALESCE({argument} + 0, 0))" for name in ("SUM", "MIN", "MAX")]
            column = f"({self.random.choice(aggregates)} AS ?n)"
            if self.chance(0.3):
                return f"SELECT {column} {where}"
            return (
                f"SELECT {key} {column} {where} GROUP BY {key}"
                + " HAVING(COUNT(*) > 1)" * self.chance(0.3)
            )
        return f"SELECT {'DISTINCT ' * self.chance(0.25)}{names} {where}"

    def group(self, depth, inside=False):
        """`inside` says that it is within GRAPH or EXISTS."""
        parts = [self.triples(inside)] if self.chance(0.8) else []
        for _ in range(self.random.randint(0, 2) if depth else 0):
            parts.append(self.element(depth - 1, inside))
        if not parts and self.portable:  # pyoxigraph mishandles GRAPH <iri> {}
            parts.append(self.triples(inside))
        if self.chance(0.3):
            parts.append(f"FILTER({self.condition(depth, inside)})")
        return "{ " + " ".join(parts) + " }"

    def element(self, depth, inside):
        kinds = ["triples", "OPTIONAL", "OPTIONAL", "UNION", "group"]
        # Inside GRAPH, pyoxigraph loses the graph where no pattern binds it. Inside EXISTS, the
        # standard's substitution is not defined for these.
        if not (self.portable and inside):
            kinds += ["GRAPH", "MINUS", "BIND", "VALUES", "SELECT"]
        match kind := self.random.choice(kinds):
            case "triples":
                return self.triples(inside)
            case "OPTIONAL" | "MINUS":
                return f"{kind} {self.group(depth, inside)}"
            case "UNION":
                return f"{self.group(depth, inside)} UNION {self.group(depth, inside)}"
            case "GRAPH" if self.graph_names:
                name = self.random.choice(self.graph_names)
                return f"GRAPH {name} {self.group(depth, inside=True)}"
            case "BIND":
                value = self.value()
                self.bound_count += 1
                return f"BIND({value} AS ?b{self.bound_count})"
            case "VALUES":
                names = self.random.sample(VARIABLES, self.random.randint(1, 2))
                cells = [*NODES, *LITERALS[:2], "UNDEF"]
                lines = [" ".join(self.random.choices(cells, k=len(names))) for _ in range(3)]
                return f"VALUES ({' '.join(names)}) {{ ({') ('.join(lines)}) }}"
            case "SELECT":
                names = " ".join(self.random.sample(VARIABLES, 2))
                keyword = "SELECT DISTINCT" if self.chance(0.5) else "SELECT"
                return f"{{ {keyword} {names} {self.group(depth, inside)} }}"
        return self.group(depth, inside)

    def triples(self, inside):
        return " ".join(self.triple(inside) for _ in range(self.random.choice([1, 1, 2, 2, 3])))

    def triple(self, inside):
        subject = self.variable() if self.chance(0.85) else self.random.choice(NODES)
        target = self.variable() if self.chance(0.8) else self.constant()
        if self.chance(0.15):
            # In pyoxigraph, the empty path does not match a constant that is not in the graph.
            may_be_empty = not self.portable or (subject[0] == target[0] == "?" and not inside)
            return f"{subject} {self.path(2, may_be_empty)} {target} ."
        predicate = self.variable() if self.chance(0.08) else self.random.choice(PREDICATES)
        return f"{subject} {predicate} {target} ."

    def path(self, depth, may_be_empty, in_closure=False):
        kinds = ["link", "^", "/", "+", *"*?" * may_be_empty]
        # pyoxigraph drops some duplicates of these two, which a closure drops anyway.
        kinds += ["|", "!"] * (in_closure or not self.portable)
        kind = self.random.choice(kinds) if depth else "link"
        if kind in ("link", "!"):
            return "!" * (kind == "!") + self.random.choice(PREDICATES)
        first, second = (
            self.path(depth - 1, may_be_empty, in_closure or kind in "+*?") for _ in range(2)
        )
        if kind in "/|":
            return f"({first}{kind}{second})"
        return f"(^{first})" if kind == "^" else f"({first}{kind})"

    def condition(self, depth, inside):
        match self.random.randrange(10 if depth else 6):
            case 0:
                return f"{'!' * self.chance(0.5)}BOUND({self.variable()})"
            case 1:
                test = self.random.choice(["isIRI", "isLiteral", "isNumeric"])
                return f"{test}({self.variable()})"
            case 2:
                return f"{self.variable()} IN ({self.random.choice(NODES)}, {self.constant()})"
            case 3:
                other = self.variable() if self.chance(0.5) else self.constant()
                return f"{self.variable()} {self.random.choice(['=', '!='])} {other}"
            case 4 | 5:
                symbol = self.random.choice(["<", "<=", ">", ">="])
                sides = [self.value(), self.random.choice(LITERALS[:4])]
                return f" {symbol} ".join(self.random.sample(sides, 2))
            case 6 | 7:
                first, second = (self.condition(depth - 1, inside) for _ in range(2))
                return f"({first}) {self.random.choice(['&&', '||'])} ({second})"
        return f"{'NOT ' * self.chance(0.5)}EXISTS {self.group(depth - 1, inside=True)}"

    def value(self):
        first, second = self.variable(), self.variable()
        return self.random.choice(
            [
                first,
                first,
                f"({first} + 1)",
                f"COALESCE({first}, {second})",
                f"STRLEN(STR({first}))",
            ]
        )


def canonical(rows):
    """Rows as a bag in which equal numbers of one datatype are one term."""
    return Counter(map(by_number, rows))


def independent_store(quads):
    store = pyoxigraph.Store()
    store.load("".join(f"{' '.join(quad)} .\n" for quad in quads), pyoxigraph.RdfFormat.N_QUADS)
    return store


def independent_answer(quads, text, *, strict_default_graph):
    """pyoxigraph's rows. Its union default graph is a bag, so it is given the union as a set."""
    if not strict_default_graph:
        quads = [*quads, *((s, p, o, "") for s, p, o, _ in quads)]
    return canonical(
        tuple(map(term_of, solution)) for solution in independent_store(quads).query(text)
    )
