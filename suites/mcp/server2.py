"""A server on version 2 of the official `mcp` package."""

from mcp.server.mcpserver import MCPServer

from served import TOOLS, command_line

transport, port = command_line()
server = MCPServer("python-2")
for tool in TOOLS:
    server.add_tool(tool)
if transport == "stdio":
    server.run(transport)
else:
    server.run(transport, host="127.0.0.1", port=port)
