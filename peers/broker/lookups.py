"""Answers the scans of many waiting matches with a few reads of the zones."""

from collections import defaultdict
from operator import itemgetter

from eventcloud.errors import QueryError
from eventcloud.peers.query.reader import Reader
from eventcloud.rdf.terms import Pattern, Quad
from eventcloud.sparql.steps import Page, Scan

_NOW = 1 << 62
_PATTERNS_PER_READ = 4000


async def answer_scans(
    reader: Reader, scans: list[tuple[Scan, range]], max_bytes: int
) -> list[Page | QueryError]:
    """Takes each scan with the versions being matched, and gives its whole answer as one page."""
    answers: list[Page | QueryError] = [Page([])] * len(scans)
    groups: dict[object, dict[int, int]] = defaultdict(dict)
    for place, (scan, versions) in enumerate(scans):
        if scan.patterns:
            at = {"now": _NOW, "before": versions[0] - 1, "after": versions[-1]}[scan.view]
            graph = None if at == _NOW else scan.patterns[0][3]
            groups[_fixed(scan.patterns[0]), graph][place] = at
    for group in groups.values():
        patterns = list(dict.fromkeys(p for place in group for p in scans[place][0].patterns))
        try:
            found = await _read(reader, patterns, min(group.values()), max_bytes)
        except QueryError as error:
            for place in group:  # singly, so that one greedy scan does not fail the others
                alone = (
                    [error]
                    if len(group) == 1
                    else await answer_scans(reader, [scans[place]], max_bytes)
                )
                answers[place] = alone[0]
            continue
        for place, at in group.items():
            matches = (each for pattern in scans[place][0].patterns for each in found[pattern])
            answers[place] = Page([quad for quad, past in matches if _is_present(past, at)])
    return answers


async def _read(
    reader: Reader, patterns: list[Pattern], since: int, max_bytes: int
) -> dict[Pattern, list[tuple[Quad, dict[int, bool]]]]:
    found: dict[Pattern, list[tuple[Quad, dict[int, bool]]]] = {each: [] for each in patterns}
    # Picks a quad's fixed terms, and the None after it for the others.
    pattern_of = itemgetter(*(n if n in _fixed(patterns[0]) else 4 for n in range(4)))
    for start in range(0, len(patterns), _PATTERNS_PER_READ):
        some = patterns[start : start + _PATTERNS_PER_READ]
        past = await reader.past(some, None if since == _NOW else since, max_bytes)
        for quad, changes in past.items():
            found[pattern_of((*quad, None))].append((quad, changes))
    return found


def _fixed(pattern: Pattern) -> tuple[int, ...]:
    return tuple(position for position, term in enumerate(pattern) if term is not None)


def _is_present(past: dict[int, bool], version: int) -> bool:
    latest = max((each for each in past if each <= version), default=None)
    return latest is not None and past[latest]
