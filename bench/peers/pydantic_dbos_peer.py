"""Pydantic AI made durable by DBOS on SQLite."""

import asyncio

from dbos import DBOS, SetWorkflowID
from plan import MCP_URL, MODEL, SKILL, run_plan
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.mcp import MCPToolset

DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.sqlite"})
agent = Agent(
    f"openai-responses:{MODEL}",
    name="bench",
    instructions=SKILL,
    toolsets=[MCPToolset(MCP_URL, id="standin")],
    capabilities=[DBOSDurability()],
)


@DBOS.workflow()
async def handle(item: str) -> str:
    return (await agent.run(f"Handle {item}.")).output


async def answer(item: str) -> str:
    with SetWorkflowID(item):
        return await handle(item)


async def main() -> None:
    async with agent:
        DBOS.launch()
        await run_plan(answer)
    DBOS.destroy()


asyncio.run(main())
