"""From a commit to its write in Redis, which MONITOR shows."""

import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rig import RDI, measure, running, wait_until
from trial import Trial

CHANGES_PER_SECOND = 5000
LOAD_SECONDS = 20
CLIENTS = 4


def lags(live: Trial[Any], load: Callable[[], object], commits: str) -> tuple[float, float]:
    """The 50th and the 99th percentile, in ms. `commits` selects each new row's ID and time. A processor must run."""
    seen = Path(live.folder, "seen")
    measure([RDI, "wait", live.folder])
    with seen.open("w") as file, running([*live.target.cli, "MONITOR"], stdout=file):
        wait_until("MONITOR", lambda: seen.stat().st_size)
        load()
        measure([RDI, "wait", live.folder])
        live.target.client.echo("the end")
        wait_until("every write", lambda: "the end" in seen.read_text())
    committed = dict(re.split("[|\t]", line) for line in live.database.sql(commits).splitlines())
    if len(committed) < 0.95 * CHANGES_PER_SECOND * LOAD_SECONDS:
        raise ValueError(f"the database took only {len(committed)} changes")
    writes = re.findall(r'^([\d.]+) \[.*?\] "HSET" "order:(\d+)"', seen.read_text(), re.MULTILINE)
    written = {row: float(moment) for moment, row in reversed(writes)}
    all_lags = (1000 * (written[row] - float(moment)) for row, moment in committed.items())
    percentiles = statistics.quantiles(all_lags, n=100)
    return percentiles[49], percentiles[98]
