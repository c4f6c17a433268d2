"""Uses one of goppi's servers through version 1 of the official `mcp` package."""

import asyncio

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import AnyUrl

from checks import Peer, check, command_line, launch


async def main() -> None:
    server, url = command_line()
    transport = streamable_http_client(url) if url else stdio_client(StdioServerParameters(**launch(server)))
    async with transport as streams, ClientSession(streams[0], streams[1]) as session:
        await session.initialize()
        peer = Peer(
            session.list_tools,
            session.call_tool,
            session.list_resources,
            lambda uri: session.read_resource(AnyUrl(uri)),
        )
        await check(server, peer)


asyncio.run(main())
