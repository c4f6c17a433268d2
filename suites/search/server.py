"""An MCP server on stdio that lists the MetaTool tools, with their names and descriptions as published."""

import json
import sys
from pathlib import Path

TOOLS: dict[str, str] = json.loads(Path(__file__).with_name("metatool-tools.json").read_bytes())


def answer(method: str) -> dict[str, object]:
    if method == "initialize":
        about = {"name": "metatool", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        tools = [{"name": name, "description": text, "inputSchema": {"type": "object"}} for name, text in TOOLS.items()]
        return {"result": {"tools": tools}}
    return {"error": {"code": -32601, "message": "this server only lists tools"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request["method"])}), flush=True)
