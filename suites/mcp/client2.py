"""Uses one of goppi's servers through version 2 of the official `mcp` package."""

import asyncio

from mcp import Client, StdioServerParameters

from checks import Peer, check, command_line, launch


async def main() -> None:
    server, url = command_line()
    async with Client(url or StdioServerParameters(**launch(server))) as client:
        assert client.protocol_version == "2026-07-28", client.protocol_version
        await check(server, Peer(client.list_tools, client.call_tool, client.list_resources, client.read_resource))


asyncio.run(main())
