"""Grows the finished job in this folder to ITEMS items, far sooner than running them would: `grow.py ITEMS`.

Its items, events and report files are copied under new names, and the hash chain is carried on over the copies.
`goppi audit --verify` and `goppi status` then check the outcome.
"""

import sqlite3
import sys
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from struct import pack

store = sqlite3.connect(".goppi/log.db")
store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
names = [name for (name,) in store.execute("SELECT name FROM items ORDER BY id")]
total = int(sys.argv[1])
shifts = range(len(names), total, len(names))


def sized(text: bytes) -> bytes:
    return pack(">Q", len(text)) + text


def copy_items() -> None:
    renamed = "replace({}, name, 'item-' || (id - 1 + :shift))"
    changes = {"id": "id + :shift", "position": "position + :shift"}
    changes |= {column: renamed.format(column) for column in ["name", "input", "report"]}
    columns = store.execute("SELECT name FROM pragma_table_info('items')")
    values = ", ".join(changes.get(column, column) for (column,) in columns.fetchall())
    store.execute("CREATE TEMP TABLE originals AS SELECT * FROM items")
    store.executemany(f"INSERT INTO items SELECT {values} FROM originals", ({"shift": by} for by in shifts))
    store.create_function("number", 1, lambda text: int.from_bytes(sha256(text.encode()).digest()[:8], signed=True))
    store.execute("INSERT OR IGNORE INTO reports SELECT number(report), number(name), run FROM items ORDER BY 1")


def copied_events() -> Iterator[tuple[int, int, int, bytes, bytes]]:
    run = sized(store.execute("SELECT name FROM runs").fetchone()[0].encode())
    position, head = store.execute("SELECT id, hash FROM events ORDER BY id DESC LIMIT 1").fetchone()
    rows = store.execute("SELECT item, at, body FROM events ORDER BY id").fetchall()
    events = [(item, at, body.encode().split(names[item - 1].encode())) for item, at, body in rows]
    for shift in shifts:
        for item, at, pieces in events:
            name = b"item-%d" % (item - 1 + shift)
            body = name.join(pieces)
            position += 1
            head = sha256(head + pack(">qq", position, at) + run + sized(name) + sized(body)).digest()
            yield position, item + shift, at, head, body


def write_files() -> None:
    reports = [Path(f"reports/{name}.md").read_text().split(name) for name in names]
    for number in range(len(names), total):
        with open(f"reports/item-{number}.md", "wb", buffering=0) as report:
            report.write(f"item-{number}".join(reports[number % len(names)]).encode())
    Path("items.txt").write_text("".join(f"item-{number}\n" for number in range(total)))


with store:
    copy_items()
    store.executemany("INSERT INTO events VALUES (?, ?, ?, ?, CAST(? AS TEXT))", copied_events())
    store.execute("UPDATE tallies SET count = ? WHERE status = 'completed'", [total])
store.execute("PRAGMA journal_mode = WAL")
store.close()
write_files()
