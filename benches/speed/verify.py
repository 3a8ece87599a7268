"""What a comparison costs: `rdi verify`, a prune, and the background check."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from index import BY_ID, require
from lag import LOAD_SECONDS
from orders import job
from postgres import cpu_seconds, postgres_trial, table, write_lags
from rig import RDI, Usage, drain, measure, run, running, wait_until

SHARING_ROWS = 90_000
CHECKED_ROWS = 200_000


def figures(name: str, count: int, usage: Usage, load: Usage) -> str:
    return f"| {name} | {count:,} | {usage.seconds:.1f} | {usage.seconds / load.seconds:.2f}x | {usage.megabytes:.0f} |"


def commands(count: int) -> Iterator[str]:
    with postgres_trial(table("orders"), BY_ID) as one:
        measure([RDI, "release", one.folder])
        one.database.insert(count)
        load = drain(one.folder, one.state, count)
        yield figures("First load", count, load, load)
        yield figures("`verify`", count, measure([RDI, "verify", one.folder]), load)
        one.target.send(["HSET", f"order:{count + number}", "id", "0"] for number in range(count))
        yield figures("`verify` with as many stale keys", count, measure([RDI, "verify", one.folder], status=1), load)
        yield figures("`verify --prune` of those keys", count, measure([RDI, "verify", one.folder, "--prune"]), load)
        require(len(one.target.client.keys("order:*")) == count, "the prune has left keys")
    with postgres_trial(table("orders"), job(key=("jmespath", "'order:all'"))) as one:
        measure([RDI, "release", one.folder])
        one.database.insert(SHARING_ROWS)
        load = drain(one.folder, one.state, SHARING_ROWS)
        yield figures("`verify` of rows that share a key", SHARING_ROWS, measure([RDI, "verify", one.folder]), load)


def background(is_enabled: bool) -> str:
    """The table is so large that the pass lasts through both measurements."""
    with postgres_trial(table("orders") + f"CREATE SEQUENCE made.ids START {CHECKED_ROWS}", BY_ID) as one:
        one.database.insert(CHECKED_ROWS)
        drain(one.folder, one.state, CHECKED_ROWS)
        config = Path(one.folder, "config.yaml")
        config.write_text(
            json.dumps({**json.loads(config.read_text()), "verify": {"enabled": is_enabled, "interval": "1s"}})
        )

        def is_checking() -> bool:
            return any(one.state.client.hexists(key, "pass") for key in one.state.client.keys("rdi:*:verify:*"))

        with running(run(one.folder)) as rdi:
            wait_until("a pass", lambda: is_checking() == is_enabled)
            before = cpu_seconds(rdi.pid)
            time.sleep(LOAD_SECONDS)
            share = 100 * (cpu_seconds(rdi.pid) - before) / LOAD_SECONDS
            p99 = write_lags(one)[1]
            require(is_checking() == is_enabled, "the pass has ended early")
    return f"Background check {'on' if is_enabled else 'off'}: {share:.2f}% of a core with no changes; p99 {p99:.2f} ms"


def report(count: int) -> Iterator[str]:
    yield "| Work | Rows | Seconds | Time over the first load's | Peak MB |"
    yield "|---|" + "---:|" * 4
    yield from commands(count)
    yield ""
    yield from (background(is_enabled) for is_enabled in (False, True, False, True))
