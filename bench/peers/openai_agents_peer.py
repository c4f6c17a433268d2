"""OpenAI Agents SDK, not durable."""

import asyncio

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from plan import MCP_URL, MODEL, SKILL, run_plan


async def main() -> None:
    set_tracing_disabled(True)
    async with MCPServerStreamableHttp(
        {"url": MCP_URL, "timeout": 120}, cache_tools_list=True, client_session_timeout_seconds=120
    ) as server:
        agent = Agent(name="bench", model=MODEL, instructions=SKILL, mcp_servers=[server])

        async def answer(item: str) -> str:
            return (await Runner.run(agent, f"Handle {item}.", max_turns=30)).final_output

        await run_plan(answer)


asyncio.run(main())
