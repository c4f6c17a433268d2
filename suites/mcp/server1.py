"""A server on version 1 of the official `mcp` package."""

from mcp.server.fastmcp import FastMCP

from served import TOOLS, command_line

transport, port = command_line()
server = FastMCP("python-1", host="127.0.0.1", port=port)
for tool in TOOLS:
    server.add_tool(tool)
server.run(transport)
