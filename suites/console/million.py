"""Times every page on a job of a million items, made by copying the rows of a small real run. It needs 4 GB of disk.

GOPPI=target/release/goppi python suites/console/million.py FOLDER
"""

import hashlib
import json
import re
import sqlite3
import statistics
import struct
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from shop import DAMAGED, OFF_TOPIC, WHERE, Model, console, goppi, write_job

SEED, COPIES, REPEATS = 100, 10_000, 9
NAME = "printf('REQ-%07d', n * :seed + position)"

# Copy n of item i is item n * SEED + i. In each copy, ten items wait for approval and ten have failed.
GROW = [
    f"""INSERT INTO items (id, run, name, position, input, status, seq)
        SELECT n * :seed + id, run, {NAME}, n * :seed + position, input, status, seq
        FROM copies CROSS JOIN items WHERE id <= :seed""",
    """UPDATE items SET (reason, detail) = (SELECT reason, detail FROM items AS seed WHERE id = (items.id - 1) % :seed + 1)
       WHERE id > :seed AND status = 'failed'""",
    """INSERT INTO writes (item, call, undo, root, server, tool, key, status, question, entry)
       SELECT n * :seed + item, call, undo, n * :seed + root, server, tool, key || n, status, question || n,
              json_set(entry, '$.id.item', n * :seed + item, '$.draft.lineage[0]', n * :seed + item,
                       '$.question', question || n, '$.draft.key.value', key || n)
       FROM copies CROSS JOIN writes WHERE item <= :seed""",
    """INSERT INTO milestones SELECT 1, n * 1000 + (SELECT worked_ms FROM runs), n * 90,
       (n + 1) * (SELECT max(id) FROM events) FROM copies""",
    "UPDATE runs SET worked_ms = worked_ms + :copies * 1000, model_calls = model_calls * :copies",
]


def copied_events(store: sqlite3.Connection) -> Iterator[tuple[int, int, int, bytes, str]]:
    """The seed's events again for each copy, chained as goppi chains them."""
    sql = "SELECT events.id, item, at, hash, body, position FROM events JOIN items ON items.id = item ORDER BY 1"
    seed = store.execute(sql).fetchall()
    entry, _, _, head, _, _ = seed[-1]
    for n in range(1, COPIES):
        for _, item, at, _, body, position in seed:
            entry += 1
            texts = [b"default", b"REQ-%07d" % (n * SEED + position), body.encode()]
            link = struct.pack(">qq", entry, at) + b"".join(struct.pack(">Q", len(text)) + text for text in texts)
            head = hashlib.sha256(head + link).digest()
            yield entry, n * SEED + item, at, head, body


def grow(job: Path) -> None:
    write_job(job, [DAMAGED if n % 10 == 2 else OFF_TOPIC if n % 10 == 4 else WHERE for n in range(SEED)])
    goppi(job, "run", code=3)
    with sqlite3.connect(job / ".goppi/log.db") as store:
        store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TEMP TABLE copies (n)")
        store.executemany("INSERT INTO copies VALUES (?)", [(n,) for n in range(1, COPIES)])
        for sql in GROW:
            store.execute(sql, {"seed": SEED, "copies": COPIES})
        store.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", copied_events(store))
    store.close()


def fetch(url: str) -> tuple[float, str]:
    began = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        text = response.read().decode()
    return (time.perf_counter() - began) * 1e3, text


def report(url: str, address: str) -> None:
    times = [fetch(url + address)[0] for _ in range(REPEATS)]
    print(f"| `/{address[:40]}` | {statistics.median(times):.0f} | {max(times):.0f} |", flush=True)


def main(folder: Path) -> None:
    job = folder / "million"
    Model()
    if not job.exists():
        grow(job)
    print(json.loads(goppi(job, "status", "--json"))["items"])
    with console(job, "ui") as (url, _):
        ids = "".join(f"&id={it}" for it in re.findall(r'id="case-(\w+)"', fetch(f"{url}inbox?after=90000")[1]))
        print("| Page | Median, ms | Slowest, ms |\n|---|--:|--:|")
        searches = ["?after=999000", "?status=failed&after=500000", "?status=pending", "?cause=refused", "?q=nowhere"]
        for address in ["", *searches, "item?id=REQ-0999994", "inbox", "inbox?after=90000", "runs", "evaluations"]:
            report(url, address)
        report(url, f"decide?action=approve{ids}")

        began, requests, after = time.perf_counter(), 1, "0"
        while more := re.search(r'after=(\d+)#items" rel="next"', fetch(f"{url}?q=nowhere&after={after}")[1]):
            requests, after = requests + 1, more[1]
        print(f"A search of the whole plan: {requests} requests, {time.perf_counter() - began:.1f} s")

        began = time.perf_counter()
        for address in ["audit", "audit?entry=2500000", ""]:
            report(url, address)
        while "Checking the hash chain" in (page := fetch(f"{url}audit")[1]):
            time.sleep(0.5)
        print(re.findall("The log [^<]*", page)[0], f"after {time.perf_counter() - began:.0f} s in the background")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
