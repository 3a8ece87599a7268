"""Throw-away servers, and the measuring of one process."""

import hashlib
import json
import os
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hiredis
import redis

from orders import Command, Json

RDI = os.environ.get("RDI", "target/release/rdi")


@dataclass
class Usage:
    seconds: float
    cpu_seconds: float
    megabytes: float


@dataclass
class Result:
    name: str
    rows: int
    ours: Usage
    floor_seconds: float
    baseline: Usage | None = None


def measure(command: list[str], status: int = 0, **options: Any) -> Usage:
    """GNU time starts it, since a child of Python would count Python's memory too."""
    with tempfile.NamedTemporaryFile("r") as usage:
        started = time.perf_counter()
        timed = ["time", "--quiet", "-o", usage.name, "-f", "%U %S %M", *command]
        ended = subprocess.run(timed, check=False, stdout=subprocess.DEVNULL, **options)
        if ended.returncode != status:
            raise subprocess.CalledProcessError(ended.returncode, command)
        seconds = time.perf_counter() - started
        user, system, kilobytes = map(float, usage.read().split())
    return Usage(seconds, user + system, kilobytes / 1024)


def wait_until(what: str, condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, **options}) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def packed(commands: Iterable[Command]) -> Iterator[Path]:
    """A file for `redis-cli --pipe`."""
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(hiredis.pack_command(tuple(command)) for command in commands)
        file.flush()
        yield Path(file.name)


class Redis:
    def __init__(self, port: int, has_json: bool) -> None:
        self.port, self.has_json = port, has_json
        self.client = redis.Redis("127.0.0.1", port, protocol=2, socket_timeout=None)
        self.cli = ["redis-cli", "-p", str(port)]
        self.section = {"connection": {"host": "127.0.0.1", "port": port}}

    def pipe(self, file: Path) -> float:
        """Gives the seconds that it took."""
        with file.open("rb") as commands:
            return measure([*self.cli, "--pipe"], stdin=commands).seconds

    def send(self, commands: Iterable[Command]) -> None:
        with packed(commands) as file:
            self.pipe(file)

    def read_all(self, command: str) -> list[tuple[bytes, Any]]:
        keys, reads = sorted(self.client.keys()), self.client.pipeline(transaction=False)
        for key in keys:
            reads.execute_command(command, key)
        return list(zip(keys, reads.execute(), strict=True))

    def written(self) -> int:
        """The changes that a pipeline with this as its `state` has written, or filtered out."""
        counters = (item for key in self.client.keys("rdi:*:counters") for item in self.client.hgetall(key).items())
        return sum(int(count) for name, count in counters if name.startswith((b"written:", b"filtered:")))

    def take_digest(self) -> bytes:
        """Of all but a pipeline's own keys. The server is empty afterwards."""
        self.send(["DEL", key] for key in self.client.keys("rdi:*"))
        if not self.client.randomkey():
            raise ValueError("nothing was written")
        if self.has_json:
            documents = [(key.decode(), json.loads(text)) for key, text in self.read_all("JSON.GET")]
            digest = hashlib.sha256(json.dumps(documents, sort_keys=True).encode()).digest()
        else:
            digest = self.client.execute_command("DEBUG DIGEST")
        self.client.flushall()
        return digest

    def require(self, digest: bytes, name: str) -> None:
        if self.take_digest() != digest:
            raise ValueError(f"{name}: the keys are not the expected ones")


@contextmanager
def redis_server(has_json: bool = False) -> Iterator[Redis]:
    server = Redis(free_port(), has_json)
    program = ["kvrocks"] if has_json else ["redis-server", "--save", "", "--enable-debug-command", "local"]
    address = ["--bind", "127.0.0.1", "--port", str(server.port)]
    with tempfile.TemporaryDirectory() as folder, running([*program, *address, "--dir", folder]):
        wait_until("Redis", lambda: succeeds([*server.cli, "PING"]))
        yield server


@contextmanager
def pipeline(
    source: Json, state: Redis, target: Redis, job: Json | None, settings: Json | None = None
) -> Iterator[str]:
    """An RDI folder with an identity of its own. With no job, the default one runs."""
    config = {"sources": {"shop": source}, "state": state.section, "targets": {"target": target.section}}
    with tempfile.TemporaryDirectory() as folder:
        whole = {"id": uuid.uuid4().hex[:8], **config, "processors": settings or {}}
        Path(folder, "config.yaml").write_text(json.dumps(whole))
        if job:
            Path(folder, "jobs").mkdir()
            Path(folder, "jobs", "job0.yaml").write_text(json.dumps(job))
        yield folder


def run(folder: str, *flags: str) -> list[str]:
    return [RDI, "run", folder, "--log-level", "error", *flags]


def drain(folder: str, state: Redis, count: int, launcher: Iterable[str] = ()) -> Usage:
    """Counts too, since keys that are written many times do not show a change that is lost or repeated."""
    before = state.written()
    usage = measure([*launcher, *run(folder, "--until-idle")])
    if (written := state.written() - before) != count:
        raise ValueError(f"{written} changes were written, and not {count}")
    return usage
