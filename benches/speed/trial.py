"""A backlog and then a first load of the same rows, from any database."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from orders import Json, hset, job, rows
from rig import RDI, Redis, Result, drain, measure, packed, pipeline, redis_server, run

ROWS_PER_TRANSACTION = 100


class Database(Protocol):
    """Each read gives the seconds that the database's own client takes."""

    name: str
    source: Json

    def insert(self, count: int) -> None: ...

    def read_log(self) -> float: ...

    def read_tables(self) -> float: ...


D = TypeVar("D", bound=Database)


class Trial(Generic[D]):
    def __init__(self, database: D, state: Redis, target: Redis, folder: str) -> None:
        self.database, self.state, self.target, self.folder = database, state, target, folder

    def expect(self, writes: Path, repeats: int = 1, known_digest: bytes | None = None) -> None:
        """They go to another server, since the pipeline would notice a flush of its target."""
        with redis_server() as floor:
            self.pipe_seconds = floor.pipe(writes) * repeats
            self.digest = known_digest or floor.take_digest()

    def drain(self, name: str, count: int, source_seconds: float) -> Result:
        ours = drain(self.folder, self.state, count)
        self.target.require(self.digest, name)
        subprocess.run([RDI, "release", self.folder], check=True, capture_output=True)
        return Result(f"{self.database.name}, {name}", count, ours, max(source_seconds, self.pipe_seconds))

    def both(self, suffix: str, count: int) -> Iterator[Result]:
        yield self.drain(f"backlog{suffix}", count, self.database.read_log())
        yield self.drain(f"first load{suffix}", count, self.database.read_tables())


@contextmanager
def trial(database: D, written: Json | None, settings: Json | None = None) -> Iterator[Trial[D]]:
    """The pipeline has started, and what is inserted from here on is its backlog."""
    with (
        redis_server() as state,
        redis_server() as target,
        pipeline(database.source, state, target, written, settings) as folder,
    ):
        measure(run(folder, "--until-idle"))
        yield Trial(database, state, target, folder)


def copy_orders(database: Database, count: int, runs: int) -> Iterator[Result]:
    """Each run has a pipeline of its own, so that the rows are inserted only once."""
    with ExitStack() as stack, packed(hset(f"order:{row['id']}", row) for row in rows(count)) as writes:
        trials = [stack.enter_context(trial(database, job())) for _ in range(runs)]
        database.insert(count)
        digest = None
        for one in trials:
            one.expect(writes, known_digest=digest)
            digest = one.digest
            yield from one.both("", count)
