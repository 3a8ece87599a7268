"""The rows, events and jobs that are measured. A row has 20 columns and about 1 KB. No I/O."""

import json
import random
from collections.abc import Iterator
from functools import cache
from typing import Any

Json = dict[str, Any]
Command = list[Any]

POOL_SIZE = 10_000


@cache
def pool() -> list[Json]:
    """Every row is one of these, with an ID of its own."""
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(4, 9))) for _ in range(2000)]
    words += ["Zoë", 'say "hi"', "東京"]

    def text(length: int) -> str:
        return " ".join(rng.choices(words, k=length))

    return [
        {
            "id": number,
            "customer_id": rng.randrange(10**6),
            "quantity": rng.randrange(40),
            "grams": rng.randrange(10**5),
            "created": 1790000000000000 + rng.randrange(10**13),
            "total": f"{rng.random() * 1000:.2f}",
            "status": rng.choice(["new", "paid", "paid", "sent", "cancelled"]),
            "first_name": text(1),
            "last_name": text(1),
            "email": f"{rng.choice(words)}@example.com",
            "street": text(4),
            "city": text(2),
            "zip": f"{rng.randrange(10**5):05}",
            "country": text(1),
            "sku": f"{rng.getrandbits(64):x}",
            "title": text(6),
            "carrier": text(2),
            "coupon": text(2),
            "gift_message": text(20),
            "note": text(45),
        }
        for number in range(POOL_SIZE)
    ]


def rows(count: int) -> Iterator[Json]:
    return ({**pool()[number % POOL_SIZE], "id": number} for number in range(count))


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def hset(key: str, row: Json) -> Command:
    return ["HSET", key, *(part for pair in row.items() for part in pair)]


def event(row: Json, table: str = "orders", has_schema: bool = False) -> Command:
    """The XADD of Debezium's event for an insert."""
    source = {"version": "3.3.1.Final", "connector": "postgresql", "name": "shop", "ts_ms": 1790000000000}
    source |= {"snapshot": "false", "db": "shop", "schema": "public", "table": table, "txId": 771, "lsn": 24023128}
    envelope = {"before": None, "after": row, "source": source, "transaction": None, "op": "c", "ts_ms": 1790000000123}
    key, value = compact({"id": row["id"]}), compact(envelope)
    if has_schema:
        key_schema, value_schema = schemas(tuple(source))
        key, value = f'{{"schema":{key_schema},"payload":{key}}}', f'{{"schema":{value_schema},"payload":{value}}}'
    return ["XADD", f"data:{{rdi}}:shop.public.{table}", "*", "key", key, "value", value]


@cache
def schemas(source_fields: tuple[str, ...]) -> tuple[str, str]:
    def field(name: str, value: Any = "") -> Json:
        return {"type": "int64" if isinstance(value, int) else "string", "optional": True, "field": name}

    def struct(name: str, fields: list[Json]) -> Json:
        return {"type": "struct", "fields": fields, "optional": True, "name": f"shop.public.orders.{name}"}

    row = struct("Value", [field(*column) for column in pool()[0].items()])
    source = struct("Source", [field(name) for name in source_fields])
    parts = [{**row, "field": "before"}, {**row, "field": "after"}, {**source, "field": "source"}]
    return compact(struct("Key", [field("id", 0)])), compact(struct("Envelope", [*parts, field("op"), field("ts_ms")]))


def step(uses: str, language: str, expression: Any, **rest: Any) -> Json:
    return {"uses": uses, "with": {"language": language, "expression": expression, **rest}}


def job(*transform: Json, key: tuple[str, str] = ("jmespath", "concat(['order:', id])"), **output: Any) -> Json:
    write = {"uses": "redis.write", "with": {"key": {"language": key[0], "expression": key[1]}, **output}}
    return {"source": {"table": "orders"}, **({"transform": list(transform)} if transform else {}), "output": [write]}


COMPARED_JOBS = {
    "copy": job(),
    "JMESPath": job(
        step("filter", "jmespath", "status != 'cancelled'"),
        step("add_field", "jmespath", "concat([first_name, ' ', upper(last_name)])", field="buyer"),
        step(
            "map",
            "jmespath",
            "{id: id, buyer: buyer, total: total, status: status, note: note, city: lower(city),"
            " mail: replace(replace(email, '@', ' at '), '.', ' '), zip: left(zip, `3`)}",
        ),
    ),
    "SQL": job(
        step("filter", "sql", "CAST(total AS REAL) > 50"),
        step(
            "map",
            "sql",
            {
                "id": "id",
                "buyer": "first_name || ' ' || upper(last_name)",
                "day": "strftime('%Y-%m-%d', created / 1000000, 'unixepoch')",
                "size": "CASE WHEN quantity > 20 THEN 'bulk' ELSE 'retail' END",
                "weight": "concat(floor(grams / 1000), 'kg')",
                "note": "note",
            },
        ),
        key=("sql", "concat('order:', id)"),
    ),
}
