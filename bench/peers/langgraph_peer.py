"""LangGraph with its SQLite checkpointer."""

import asyncio

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from plan import MCP_URL, MODEL, SKILL, run_plan


async def main() -> None:
    client = MultiServerMCPClient({"standin": {"transport": "streamable_http", "url": MCP_URL}})
    async with client.session("standin") as session, AsyncSqliteSaver.from_conn_string("graph.sqlite") as saver:
        model = ChatOpenAI(model=MODEL, use_responses_api=True)
        agent = create_agent(model, await load_mcp_tools(session), system_prompt=SKILL, checkpointer=saver)

        async def answer(item: str) -> str:
            config = {"configurable": {"thread_id": item}, "recursion_limit": 100}
            started = await saver.aget_tuple(config)
            request = None if started else {"messages": [("user", f"Handle {item}.")]}
            return (await agent.ainvoke(request, config, durability="sync"))["messages"][-1].text

        await run_plan(answer)


asyncio.run(main())
