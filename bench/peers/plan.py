"""What every Python peer shares: run the items that have no report yet, CONCURRENCY at a time."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

MODEL = "gpt-5.4-mini"
MCP_URL = os.environ["MCP_SERVER_URL"]
SKILL = Path("SKILL.md").read_text()


async def run_plan(answer: Callable[[str], Awaitable[str]]) -> None:
    slots = asyncio.Semaphore(int(os.environ["CONCURRENCY"]))

    async def run_item(item: str) -> None:
        report = Path(f"reports/{item}.md")
        if report.exists():
            return
        async with slots:
            try:
                report.write_text(await answer(item))
            except Exception as error:  # noqa: BLE001 (one item must not stop the plan)
                print(f"{item}: {error!r}", file=sys.stderr)

    await asyncio.gather(*map(run_item, Path("items.txt").read_text().split()))
