"""A backlog and a first load from PostgreSQL across zones, and into a Cluster."""

import queue
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from orders import Json, job
from postgres import Postgres, postgres_server, table
from rig import RDI, Redis, drain, free_port, measure, pipeline, redis_server, run, running, succeeds, wait_until

ROUND_TRIP_SECONDS = 0.002
# What a link holds in each direction, in reads of up to 256 KB.
READS_IN_FLIGHT = 16


def forward(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """Reads on while earlier bytes wait, as a long cable does."""
    waiting: queue.Queue[tuple[float, bytes]] = queue.Queue(READS_IN_FLIGHT)

    def deliver() -> None:
        while (item := waiting.get())[1]:
            time.sleep(max(0.0, item[0] - time.monotonic()))
            with suppress(OSError):
                sink.sendall(item[1])
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while data := source.recv(256 << 10):
            waiting.put((time.monotonic() + delay, data))
    waiting.put((0.0, b""))


def proxy(port: int, round_trip: float) -> int:
    """Gives its own port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, sink in (ends, ends[::-1]):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=forward, args=(source, sink, round_trip / 2), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


@contextmanager
def cluster() -> Iterator[Redis]:
    nodes = [Redis(free_port(), False) for _ in range(3)]
    with ExitStack() as stack:
        for node in nodes:
            settings = ["--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--save", ""]
            address = ["--bind", "127.0.0.1", "--port", str(node.port)]
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(running(["redis-server", *settings, *address, "--dir", folder]))
        wait_until("the nodes", lambda: all(succeeds([*node.cli, "PING"]) for node in nodes))
        measure(["redis-cli", "--cluster-yes", "--cluster", "create", *(f"127.0.0.1:{node.port}" for node in nodes)])
        wait_until("the Cluster", lambda: all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in nodes))
        yield nodes[0]


def rates(database: Postgres, target: Redis, count: int, round_trip: float | None = None) -> list[float]:
    """Rows a second of the backlog and of the first load. `rdi verify` checks the keys."""
    database.sql("TRUNCATE orders")
    with redis_server() as state:
        source: Json = database.source
        far_state, far_target = state, target
        if round_trip is not None:
            connection = source["connection"]
            source = {**source, "connection": {**connection, "port": proxy(connection["port"], round_trip)}}
            far_state, far_target = (Redis(proxy(server.port, round_trip), False) for server in (state, target))
        with pipeline(source, far_state, far_target, job()) as folder:
            measure(run(folder, "--until-idle"))
            database.insert(count)
            database.sql("VACUUM ANALYZE; CHECKPOINT")
            seconds = []
            for _ in ("backlog", "first load"):
                seconds.append(drain(folder, state, count).seconds)
                measure([RDI, "verify", folder], stderr=subprocess.DEVNULL)
                measure([RDI, "release", folder])
                empty(target)
    return [count / one for one in seconds]


def empty(target: Redis) -> None:
    if target.client.info("cluster")["cluster_enabled"]:
        measure(["redis-cli", "--cluster", "call", f"127.0.0.1:{target.port}", "FLUSHALL"])
    else:
        target.client.flushall()


def report(count: int) -> Iterator[tuple[str, float]]:
    with postgres_server() as database, redis_server() as single, cluster() as sharded:
        database.sql(table("orders"))
        far, proxied = (rates(database, single, count, round_trip) for round_trip in (ROUND_TRIP_SECONDS, 0.0))
        loopback = rates(database, single, count)
        compared = {
            "2 ms away, % of the rate with no proxy": (far, loopback),
            "2 ms away, % of the rate through the same proxy with no delay": (far, proxied),
            "a Cluster, % of the rate of one server": (rates(database, sharded, count), loopback),
        }
    for name, (measured, usual) in compared.items():
        for work, rate, usual_rate in zip(("Backlog", "First load"), measured, usual, strict=True):
            yield f"{work}, {name}", 100 * rate / usual_rate
