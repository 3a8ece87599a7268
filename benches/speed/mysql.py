"""From MySQL to Redis."""

import getpass
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from lag import CHANGES_PER_SECOND, CLIENTS, LOAD_SECONDS, lags
from orders import POOL_SIZE, Json, compact, job, pool
from rig import RDI, Result, free_port, measure, run, running, succeeds, wait_until
from trial import ROWS_PER_TRANSACTION, copy_orders, trial

TYPES = {name: "bigint" if isinstance(value, int) else "text" for name, value in pool()[0].items()}


class MySql:
    name = "MySQL"

    def __init__(self, port: int) -> None:
        self.login = ["--no-defaults", "-h", "127.0.0.1", "-P", str(port), "-u", "root", "--ssl-mode=DISABLED"]
        self.client = ["mysql-8.4", *self.login, "--default-character-set=utf8mb4", "--batch", "--raw", "--quick", "-N"]
        connection = {"type": "mysql", "host": "127.0.0.1", "port": port, "database": "shop", "user": "root"}
        self.source: Json = {"connection": connection, "advanced": {"source": {"database.ssl.mode": "disabled"}}}

    def sql(self, script: str) -> str:
        return subprocess.run(self.client, input=script, text=True, check=True, stdout=subprocess.PIPE).stdout.strip()

    def insert(self, count: int) -> None:
        """Into a new file of the binlog."""
        select = f"INSERT INTO shop.orders SELECT id + %d, {', '.join(list(TYPES)[1:])} FROM made.pool"
        statements = (
            f"{select % (start - start % POOL_SIZE)} WHERE id >= {start % POOL_SIZE} ORDER BY id LIMIT {ROWS_PER_TRANSACTION};"
            for start in range(0, count, ROWS_PER_TRANSACTION)
        )
        self.first_file = self.sql("FLUSH BINARY LOGS; SHOW BINARY LOG STATUS").split()[0]
        self.sql("\n".join(statements))

    def read_log(self) -> float:
        with tempfile.TemporaryDirectory() as folder:
            copy = ["--read-from-remote-server", "--raw", "--to-last-log", f"--result-file={folder}/", self.first_file]
            return measure(["mysqlbinlog-8.4", *self.login, *copy]).seconds

    def read_tables(self) -> float:
        return measure([*self.client, "-e", "SELECT * FROM shop.orders"]).seconds


@contextmanager
def mysql_server() -> Iterator[MySql]:
    server = MySql(port := free_port())
    settings = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--binlog-row-metadata=FULL", "--mysqlx=0"]
    settings += ["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0", "--innodb-buffer-pool-size=2G"]
    with tempfile.TemporaryDirectory() as folder:
        program = ["mysqld-8.4", "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder}"]
        measure([*program, "--initialize-insecure"], stderr=subprocess.DEVNULL)
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        with running([*program, *address, *settings, "--innodb-redo-log-capacity=2G"], stderr=subprocess.DEVNULL):
            wait_until("MySQL", lambda: succeeds([*server.client, "-e", "DO 1"]))
            columns = ", ".join(f"{name} {kind}" for name, kind in TYPES.items())
            values = ", ".join(f"({compact(list(row.values()))[1:-1]})" for row in pool())
            server.sql(f"""CREATE DATABASE made CHARACTER SET utf8mb4; CREATE DATABASE shop;
                CREATE TABLE made.pool ({columns}, PRIMARY KEY (id)); INSERT INTO made.pool VALUES {values};
                CREATE TABLE shop.orders LIKE made.pool""")
            yield server


def one_table(count: int, runs: int) -> Iterator[Result]:
    with mysql_server() as database:
        yield from copy_orders(database, count, runs)


def lag() -> Iterator[tuple[str, float]]:
    """From the start of the INSERT, which each row records, so it includes MySQL's own time."""
    columns = ["NULL"] + ["UNIX_TIMESTAMP(NOW(6)) * 1000000" if name == "created" else name for name in list(TYPES)[1:]]
    rate = CHANGES_PER_SECOND // CLIENTS
    feed = f"""DELIMITER //
        CREATE PROCEDURE made.feed() BEGIN
            DECLARE n int DEFAULT 0; DECLARE started double DEFAULT UNIX_TIMESTAMP(NOW(6));
            WHILE n < {rate * LOAD_SECONDS} DO
                DO SLEEP(GREATEST(0, started + n / {rate}e0 - UNIX_TIMESTAMP(NOW(6))));
                INSERT INTO shop.orders SELECT {", ".join(columns)} FROM made.pool WHERE id = n % {POOL_SIZE};
                SET n = n + 1;
            END WHILE;
        END //"""
    with mysql_server() as database, ThreadPoolExecutor(CLIENTS) as clients:
        database.sql(f"ALTER TABLE shop.orders MODIFY id bigint AUTO_INCREMENT;\n{feed}")
        with trial(database, job()) as live:
            with running(run(live.folder)):
                calls, commits = ["CALL made.feed()"] * CLIENTS, "SELECT id, created / 1e6 FROM shop.orders"
                p50, p99 = lags(live, lambda: list(clients.map(database.sql, calls)), commits)
            measure([RDI, "verify", live.folder])
    yield from {"MySQL, p50 of the lag in ms": p50, "MySQL, p99 of the lag in ms": p99}.items()
