"""From Debezium's events in a stream to Redis."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from orders import COMPARED_JOBS, Command, Json, compact, event, hset, job, pool, rows, step
from rig import Result, drain, measure, packed, pipeline, redis_server

EXTERNAL = {"type": "external"}
HASH_ROUNDS = 30
ROWS_PER_KEY = 50


def against_baseline(count: int, runs: int) -> Iterator[Result]:
    with redis_server() as state, redis_server() as target, packed(map(event, rows(count))) as events:
        for name, compared in COMPARED_JOBS.items():
            with pipeline(EXTERNAL, state, target, compared) as folder, ExitStack() as stack:
                writes = None
                for _ in range(runs):
                    state.pipe(events)
                    baseline = measure([sys.executable, str(Path(__file__).with_name("baseline.py")), folder])
                    writes = writes or stack.enter_context(
                        packed(hset(key.decode(), fields) for key, fields in target.read_all("HGETALL"))
                    )
                    expected = target.take_digest()
                    floor = target.pipe(writes)
                    target.require(expected, name)
                    state.client.flushall()
                    state.pipe(events)
                    ours = drain(folder, state, count)
                    target.require(expected, name)
                    state.client.flushall()
                    yield Result(f"Stream, {name}", count, ours, floor, baseline)


@dataclass
class Case:
    name: str
    job: Json | None
    write: Callable[[Json], Command] = lambda row: hset(f"order:{row['id']}", row)
    event: Callable[[Json], Command] = event
    has_json: bool = False
    # What the target holds beforehand.
    given: list[Command] = field(default_factory=list)
    launcher: list[str] = field(default_factory=list)
    repeats: int = 1

    def measure(self, count: int) -> Result:
        with redis_server() as state, redis_server(self.has_json) as target:
            target.send(self.given)
            with packed(map(self.write, rows(count))) as writes:
                floor = target.pipe(writes)
            expected = target.take_digest()
            target.send(self.given)
            with packed(map(self.event, rows(count))) as events:
                for _ in range(self.repeats):
                    state.pipe(events)
            with pipeline(EXTERNAL, state, target, self.job) as folder:
                ours = drain(folder, state, count * self.repeats, self.launcher)
            target.require(expected, self.name)
        return Result(f"Stream, {self.name}", count * self.repeats, ours, floor * self.repeats)


def other_jobs(count: int) -> Iterator[Result]:
    lookup = {"cmd": "HGET", "args": ["'buyers'", "customer_id"], "language": "jmespath", "field": "buyer"}
    nest = {"parent": {"table": "customers"}, "parent_key": "id", "child_key": "customer_id"}
    nest |= {"nesting_key": "id", "path": "$.orders"}
    cases = [
        Case("events with schemas", job(), event=lambda row: event(row, has_schema=True)),
        Case(
            "500 tables",
            None,
            lambda row: hset(f"t{row['id'] % 500}:id:{row['id']}", row),
            lambda row: event(row, f"t{row['id'] % 500}"),
        ),
        Case(
            "a lookup for each row",
            job({"uses": "redis.lookup", "with": lookup}),
            lambda row: hset(f"order:{row['id']}", {**row, "buyer": f"buyer {row['customer_id']}"}),
            given=[["HSET", "buyers", row["customer_id"], f"buyer {row['customer_id']}"] for row in pool()],
        ),
        Case(
            "JSON merge",
            job(data_type="json", on_update="merge"),
            lambda row: ["JSON.MERGE", f"order:{row['id']}", "$", compact(row)],
            has_json=True,
        ),
        Case(
            "JSON nest",
            {"source": {"table": "orders"}, "output": [{"uses": "redis.write", "with": {"nest": nest}}]},
            lambda row: [
                "JSON.MERGE",
                f"customers:id:{row['customer_id']}",
                "$",
                compact({"orders": {row["id"]: row}}),
            ],
            has_json=True,
        ),
    ]
    return (case.measure(count // 4 if case.has_json else count) for case in cases)


def heavy_job(count: int) -> Iterator[Result]:
    """Each key is written by a run of different rows, so that their order shows."""

    def in_run(row: Json) -> Json:
        return {**row, "id": row["id"] // ROWS_PER_KEY}

    def write(row: Json) -> Command:
        digest = row["note"]
        for _ in range(HASH_ROUNDS):
            digest = hashlib.sha3_512(digest.encode()).hexdigest()
        return hset(f"order:{in_run(row)['id']}", {"id": in_run(row)["id"], "digest": digest})

    digest = "hash(" * HASH_ROUNDS + "note" + ", 'sha3_512')" * HASH_ROUNDS
    heavy = job(step("map", "jmespath", f"{{id: id, digest: {digest}}}"))
    for cores, launcher in {"one core": ["taskset", "-c", "0"], "all cores": []}.items():
        case = Case(f"heavy job on {cores}", heavy, write, lambda row: event(in_run(row)), launcher=launcher)
        yield case.measure(count)


def ten_times(count: int) -> Iterator[Result]:
    yield Case("copy, ten times the rows", job(), repeats=10).measure(count)
