"""Starts the evaluation of a query or an update in one snapshot, on whichever peer runs it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import trio

from eventcloud.limits import LONG_QUERY, Limits
from eventcloud.peers.access.graphs import prefixes_of
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.query.fetching import fetch
from eventcloud.peers.query.local import LocalSources, Reach, Wanted
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.query.run import Run
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.presets import with_dataset, with_presets
from eventcloud.sparql.steps import Evaluation, Fetch, Fetched
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.network import Environment

_Result = TypeVar("_Result")


def inputs_at(time_ms: int, limits: Limits, environment: Environment, strict: bool) -> QueryInputs:
    """What the engine needs to evaluate with NOW() at that time."""
    now = datetime.fromtimestamp(time_ms / 1000, UTC)
    return QueryInputs(
        limits=limits, now=now, random=environment.random, strict_default_graph=strict
    )


def parsed(parse: Any, source: SparqlText, limits: Limits) -> Any:
    """A query or an update, with the dataset and the bindings that came beside its text."""
    tree = parse(source.text, name=source.name, base=source.base, limits=limits)
    tree = with_dataset(tree, *source.dataset) if source.dataset else tree
    return with_presets(tree, source.default_graph, source.bindings)


@dataclass(eq=False)
class Evaluator:
    """A peer has one. `hosts` are those that it may fetch from."""

    router: Router
    sources: LocalSources
    environment: Environment
    hosts: Collection[str]

    @property
    def limits(self) -> Limits:
        return self.router.directory.settings.limits

    async def parse(self, parse: Any, source: SparqlText) -> Any:
        work = partial(parsed, parse, source, self.limits)
        return await trio.to_thread.run_sync(work) if len(source.text) > LONG_QUERY else work()

    def inputs(self, source: SparqlText) -> QueryInputs:
        now_ms = self.environment.now_ms()
        return inputs_at(now_ms, self.limits, self.environment, source.strict_default_graph)

    async def start(
        self,
        evaluate: Callable[[QuadSource | None], Evaluation[_Result]],
        source: SparqlText,
        grant: Grant | None,
        reach: Reach,
        through: CommitKey | None = None,
        fetched: dict[Fetch, Fetched] | None = None,
    ) -> Run[_Result]:
        """Without `through`, it chooses a snapshot. `fetched` keeps answers for another run."""
        wanted = Wanted(prefixes_of(grant), reach)
        through, local = await self.sources.open(wanted, through, source.snapshot)

        async def fetching(step: Fetch) -> Fetched:
            answers = {} if fetched is None else fetched
            if step not in answers:
                answers[step] = await fetch(step, self.hosts, self.limits, source.services)
            return answers[step]

        reader, limit_s = QuadReader(self.router, through, grant=grant), self.limits.query_time_s
        return Run(evaluate, local, reader, self.sources, wanted, fetching, limit_s)
