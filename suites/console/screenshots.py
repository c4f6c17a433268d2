"""Pictures of every page: light and dark, desktop and phone, English and Korean.

GOPPI=target/release/goppi python suites/console/screenshots.py FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Literal

from chromium import chromium
from shop import DAMAGED, OFF_TOPIC, WHERE, Model, console, goppi, write_job

LOOKS: list[tuple[str, Literal["light", "dark"], int]] = [
    ("en", "light", 1280),
    ("ko", "dark", 1280),
    ("ko", "light", 390),
    ("en", "dark", 390),
]


def work(job: Path) -> None:
    """A run that is partly done, with writes in several states, and an evaluation."""
    write_job(job, [DAMAGED if n % 40 == 2 else OFF_TOPIC if n % 67 == 4 else WHERE for n in range(320)])
    goppi(job, "run", "--name", "august", "--limit", "280", code=3)
    goppi(job, "approve", "--item", "REQ-0003", "--item", "REQ-0043", "--by", "Kim")
    goppi(job, "deny", "--item", "REQ-0083", "--reason", "Past the return window", "--by", "Lee")
    goppi(job, "run", "--only", "REQ-0003", "--only", "REQ-0043", "--only", "REQ-0083")
    calls = [{"tool": "get_order"}, {"tool": "request_refund", "args": {"order_id": "ORD-0001"}}]
    cases = [
        {"item": {"request": name, "order_id": "ORD-0001", "message": message}, "calls": calls}
        for name, message in [("damaged", DAMAGED), ("late", WHERE)]
    ]
    (job / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    goppi(job, "eval", str(job / "cases.jsonl"), "--name", "policy-v2", "--repeat", "3", code=1)


def main(folder: Path) -> None:
    job = folder / "refunds"
    Model(pause=0.25)
    if not job.exists():
        work(job)
    first = json.loads(goppi(job, "approvals", "--json"))[0]["id"]
    pages = {"run": "", "item": "item?id=REQ-0003", "review": f"decide?action=deny&id={first}"}
    pages |= {"undo": "undo?item=august%09REQ-0003", "error": "item?id=none"}
    pages |= {name: name for name in ["inbox", "audit", "evaluations", "runs"]}
    with chromium() as browser, console(job, "ui", "--by", "Kim") as (url, _):
        for language, scheme, width in LOOKS:
            page = browser.new_page(locale=language, color_scheme=scheme, has_touch=width < 500)
            page.set_viewport_size({"width": width, "height": 1000 if width > 500 else 1500})
            for name, address in pages.items():
                page.goto(url + address)
                page.screenshot(path=folder / f"{name}-{language}-{scheme}-{width}.png")
            page.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
