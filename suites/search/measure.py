"""Measures nDCG@5 of `goppi tools --search` on the MetaTool queries: measure.py GOPPI."""

import csv
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLOOR = 0.68
DEPTH = 5

# No model is asked. The address is there so that none could be.
JOB = f"""
model = "openai:gpt-5.4-mini"
prompt = "{{{{ item }}}}"
items = ["none"]

[provider]
base_url = "http://127.0.0.1:9/v1"

[servers.metatool]
command = {json.dumps(sys.executable)}
args = [{json.dumps(str(HERE / "server.py"))}]

[tools]
read = ["*"]
"""


def rankings(goppi: str, queries: list[str], variables: dict[str, str]) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as job:
        Path(job, "goppi.toml").write_text(JOB, encoding="utf-8")
        output = subprocess.check_output(
            [goppi, "-C", job, "tools", "--search", "-", "--json"],
            input="".join(" ".join(query.split()) + "\n" for query in queries).encode(),
            env=os.environ | variables,
        )
    return [[tool["name"] for tool in json.loads(line)] for line in output.splitlines()]


def measure(label: str, goppi: str, variables: dict[str, str]) -> float:
    with open(HERE / "metatool-queries.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    started = time.monotonic()
    found = rankings(goppi, [row["Query"] for row in rows], variables)
    seconds = time.monotonic() - started
    # Each query has one right tool, so the ideal gain is 1.
    ranks = [
        names.index(row["Tool"]) + 1 for row, names in zip(rows, found, strict=True) if row["Tool"] in names[:DEPTH]
    ]
    ndcg = sum(1 / math.log2(rank + 1) for rank in ranks) / len(rows)
    first, listed = ranks.count(1) / len(rows), len(ranks) / len(rows)
    print(f"{label}: nDCG@5 {ndcg:.3f}, first {first:.1%}, in the first five {listed:.1%}, {seconds:.1f} s", flush=True)
    return ndcg


if __name__ == "__main__":
    measure("BM25 alone", sys.argv[1], {"GOPPI_EMBEDDING_MODEL": "none"})
    if measure("blended", sys.argv[1], {}) < FLOOR:
        sys.exit(f"nDCG@5 is below {FLOOR}")
