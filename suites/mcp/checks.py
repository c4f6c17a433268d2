"""What a Python client must be able to do with each of goppi's servers."""

import json
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


@dataclass
class Peer:
    """A connected client, of either version."""

    list_tools: Callable[[], Awaitable[BaseModel]]
    call_tool: Callable[[str, dict[str, Any]], Awaitable[BaseModel]]
    list_resources: Callable[[], Awaitable[BaseModel]]
    read_resource: Callable[[str], Awaitable[BaseModel]]


@dataclass
class Call:
    tool: str
    arguments: dict[str, Any]
    expected: str
    is_error: bool = False


ORDER = {"order_id": "20260801-0012"}
CALLS = {
    "weather": [
        Call("get_weather_info", {"location": "서울"}, "21.5"),
        Call("get_forecast", {"location": "Tokyo", "days": 2}, "max_c"),
        Call("get_weather_info", {"location": "Nowhereville"}, "Nowhereville", is_error=True),
    ],
    "orders": [
        Call("search_orders", {"customer": "이수진"}, "20260801-0012"),
        Call("request_refund", {**ORDER, "reason": "broken"}, "89000"),
        Call("get_order", ORDER, "refunded"),
        Call("cancel_refund", ORDER, "20260801-0012"),
        Call("get_order", {"order_id": "none"}, "none", is_error=True),
    ],
    "notes": [
        Call("add", {"a": 20, "b": 22}, "42"),
        Call("get_time", {}, "weekday"),
        Call("save_note", {"note_id": "n1", "note_content": "우유 사기"}, "n1"),
        Call("list_note", {}, "우유 사기"),
        Call("delete_note", {"note_id": "n1"}, "n1"),
        Call("delete_note", {"note_id": "n1"}, "n1", is_error=True),
    ],
    "travel": [
        Call("find_products", {"region": "부산"}, "180000"),
        Call("get_product", {"product_id": "P03"}, "부산 야경과 시장"),
    ],
    "agent": [
        Call("ask_agent", {"task": "안녕하세요"}, "You said: 안녕하세요"),
        Call("ask_agent", {"task": " "}, "empty", is_error=True),
    ],
}


def as_sent(result: BaseModel) -> dict[str, Any]:
    """The two versions name their fields differently, but not on the wire."""
    return result.model_dump(mode="json", by_alias=True)


def expect(text: str, result: object) -> None:
    shown = json.dumps(result, ensure_ascii=False)
    assert text in shown, f"no {text!r} in {shown}"


async def check(server: str, peer: Peer) -> None:
    """The package itself checks each structured result against its tool's output schema."""
    tools = [tool["name"] for tool in as_sent(await peer.list_tools())["tools"]]
    for call in CALLS[server]:
        assert call.tool in tools, f"no {call.tool} among {tools}"
        result = as_sent(await peer.call_tool(call.tool, call.arguments))
        assert bool(result["isError"]) == call.is_error, f"{call} gave {result}"
        expect(call.expected, result)
    if server == "travel":
        expect("travel:///P03.md", as_sent(await peer.list_resources()))
        expect("부산", as_sent(await peer.read_resource("travel:///P03.md")))


def command_line() -> tuple[str, str | None]:
    """`SERVER` to start it on stdio in the current folder, or `SERVER URL`."""
    return sys.argv[1], next(iter(sys.argv[2:]), None)


def launch(server: str) -> dict[str, Any]:
    return {"command": os.environ["GOPPI"], "args": ["serve", server], "env": dict(os.environ)}
