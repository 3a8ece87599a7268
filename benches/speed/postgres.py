"""From PostgreSQL to Redis."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lag import CHANGES_PER_SECOND, CLIENTS, LOAD_SECONDS, lags
from orders import POOL_SIZE, Json, compact, hset, job, pool, rows
from rig import RDI, Result, free_port, measure, packed, run, running, succeeds, wait_until
from trial import ROWS_PER_TRANSACTION, Trial, copy_orders, trial

# The catalog is read in full once a minute.
IDLE_SECONDS = 60
TYPES = {name: "int8" if isinstance(value, int) else "text" for name, value in pool()[0].items()}
BUT_ID = ", ".join(list(TYPES)[1:])


class Postgres:
    name = "PostgreSQL"

    def __init__(self, port: int) -> None:
        self.login = ["-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
        self.psql = ["psql", *self.login, "-XAtq", "-v", "ON_ERROR_STOP=1"]
        connection = {"type": "postgresql", "host": "127.0.0.1", "port": port, "database": "postgres"}
        self.source: Json = {"connection": {**connection, "user": "postgres"}, "schemas": ["public"]}

    def sql(self, script: str) -> str:
        return subprocess.run(self.psql, input=script, text=True, check=True, stdout=subprocess.PIPE).stdout.strip()

    def insert(self, count: int, table: str = "'orders'", columns: str = "") -> None:
        """`table` is an expression on `n`, the number of the transaction."""
        ids = f"generate_series($1 * {ROWS_PER_TRANSACTION}, ($1 + 1) * {ROWS_PER_TRANSACTION} - 1) made"
        rest = f"SELECT made, {BUT_ID} {columns} FROM {ids} JOIN made.pool ON id = made % {POOL_SIZE}"
        self.sql(f"""DO $$ BEGIN FOR n IN 0..{count // ROWS_PER_TRANSACTION - 1} LOOP
            EXECUTE 'INSERT INTO ' || {table} || ' {rest}' USING n; COMMIT; END LOOP; END $$""")

    def read_log(self) -> float:
        """How long `pg_recvlogical` takes for all that a pipeline's slot has."""
        # Vacuuming and checkpoints would otherwise run beside one of the measurements.
        self.sql("VACUUM ANALYZE; CHECKPOINT")
        slot = self.sql("SELECT slot_name FROM pg_replication_slots LIMIT 1")
        self.sql(f"SELECT pg_copy_logical_replication_slot('{slot}', 'floor')")
        options = ["-o", "proto_version=1", "-o", f"publication_names={slot}", "-f", "-", "--fsync-interval=0"]
        reader = ["pg_recvlogical", *self.login, "-d", "postgres", "-S", "floor"]
        seconds = measure([*reader, "--start", *options, "-E", self.sql("SELECT pg_current_wal_lsn()")]).seconds
        wait_until("the slot", lambda: succeeds([*reader, "--drop-slot"]))
        return seconds

    def read_tables(self) -> float:
        copies = self.sql("SELECT format('COPY %I TO STDOUT;', tablename) FROM pg_tables WHERE schemaname = 'public'")
        return measure(self.psql, input=copies.encode()).seconds


@contextmanager
def postgres_server() -> Iterator[Postgres]:
    # PostgreSQL refuses to run as root. In a user namespace it is someone else.
    as_user = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
    server = Postgres(port := free_port())
    settings = ["--wal_level=logical", "--fsync=off", "--track_commit_timestamp=on", "--max_wal_size=4GB"]
    settings += ["--max_replication_slots=100"]
    with tempfile.TemporaryDirectory() as folder:
        measure([*as_user, "initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-A", "trust", "-U", "postgres", folder])
        command = [*as_user, "postgres", "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", "", *settings]
        with running(command, stderr=subprocess.DEVNULL):
            wait_until("PostgreSQL", lambda: succeeds(["pg_isready", *server.login]))
            columns = ", ".join(f"{name} {kind}" for name, kind in TYPES.items())
            server.sql(f"""CREATE SCHEMA made; CREATE TABLE made.pool ({columns}, PRIMARY KEY (id));
                INSERT INTO made.pool SELECT * FROM json_populate_recordset(NULL::made.pool, '{compact(pool())}');
                ANALYZE made.pool""")
            yield server


@contextmanager
def postgres_trial(tables: str, written: Json | None, settings: Json | None = None) -> Iterator[Trial[Postgres]]:
    with postgres_server() as database:
        database.sql(tables)
        with trial(database, written, settings) as made:
            yield made


def table(name: str) -> str:
    return f"CREATE TABLE {name} (LIKE made.pool INCLUDING INDEXES);"


MANY_TABLES = "".join(table(f"t{number}") for number in range(500))


def one_table(count: int, runs: int) -> Iterator[Result]:
    with postgres_server() as database:
        database.sql(table("orders"))
        yield from copy_orders(database, count, runs)


def many_tables(count: int) -> Iterator[Result]:
    with postgres_trial(MANY_TABLES, None) as many:
        keys = (hset(f"t{row['id'] // ROWS_PER_TRANSACTION % 500}:id:{row['id']}", row) for row in rows(count))
        with packed(keys) as writes:
            many.expect(writes)
        many.database.insert(count, "'t' || n % 500")
        yield from many.both(", 500 tables", count)


def ten_times(count: int) -> Iterator[Result]:
    """Ten rows go to each key, so that Redis fits in memory. The last must stay."""
    tables = "CREATE TABLE orders (LIKE made.pool, round int, PRIMARY KEY (round, id))"
    with postgres_trial(tables, job()) as large:
        with packed(hset(f"order:{row['id']}", {**row, "round": 9}) for row in rows(count)) as writes:
            large.expect(writes, 10)
        for number in range(10):
            large.database.insert(count, columns=f", {number}")
        yield from large.both(", ten times the rows", 10 * count)


def cpu_seconds(process: int) -> float:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{process}/task").glob("*/schedstat")) / 1e9


def idle_percent(process: int) -> float:
    before = cpu_seconds(process)
    time.sleep(IDLE_SECONDS)
    return 100 * (cpu_seconds(process) - before) / IDLE_SECONDS


def write_lags(live: Trial[Postgres]) -> tuple[float, float]:
    """From PostgreSQL's commit timestamp. A processor must run."""
    insert = f"INSERT INTO orders SELECT nextval('made.ids'), {BUT_ID} FROM made.pool WHERE id = :row"
    database, script = live.database, Path(live.folder, "script")
    script.write_text(f"\\set row random(0, {POOL_SIZE - 1})\n{insert};")
    first = database.sql("SELECT coalesce(max(id), 0) FROM orders")
    rate = ["-c", str(CLIENTS), "-R", str(CHANGES_PER_SECOND), "-T", str(LOAD_SECONDS)]
    load = ["pgbench", *database.login, "-n", *rate, "-M", "prepared", "-f", str(script), "postgres"]
    commits = f"SELECT id, extract(epoch FROM pg_xact_commit_timestamp(xmin)) FROM orders WHERE id > {first}"
    return lags(live, lambda: measure(load), commits)


def lag() -> Iterator[tuple[str, float]]:
    with postgres_trial(table("orders") + "CREATE SEQUENCE made.ids", job()) as live:
        with running(run(live.folder)):
            p50, p99 = write_lags(live)
        measure([RDI, "verify", live.folder])
    yield from {"PostgreSQL, p50 of the lag in ms": p50, "PostgreSQL, p99 of the lag in ms": p99}.items()


def idling() -> Iterator[str]:
    for name, tables in {"one table": table("t0"), "500 tables": MANY_TABLES}.items():
        with postgres_trial(tables, None) as idle, running(run(idle.folder)) as rdi:
            idle.database.insert(ROWS_PER_TRANSACTION, "'t0'")
            measure([RDI, "wait", idle.folder])
            yield f"Idle with {name}: {idle_percent(rdi.pid):.2f}% of a core"
