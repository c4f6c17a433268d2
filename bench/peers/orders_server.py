"""The `get_order` tool of `goppi serve orders` on the official Python SDK, with the same database and queries."""

import json
import sqlite3
from dataclasses import dataclass

from mcp.server.mcpserver import MCPServer

server = MCPServer("orders", log_level="WARNING")
database = sqlite3.connect(".goppi/orders.db")


@dataclass
class Refund:
    refund_id: str
    amount: float
    reason: str
    refunded_at: str


@dataclass
class Order:
    order_id: str
    customer: str
    product: str
    amount: float
    currency: str
    status: str
    ordered_on: str | None
    delivered_on: str | None
    refunds: list[Refund]


# A plain function would be handed to a thread, which costs more than these queries.
async def get_order(order_id: str) -> Order:
    """Get one order by its id: product, amount, status, refunds."""
    row = database.execute("SELECT * FROM current_orders WHERE order_id = ?", [order_id]).fetchone()
    paid = database.execute("SELECT * FROM refunds WHERE order_id = ? AND cancelled_at IS NULL ORDER BY id", [order_id])
    refunds = [Refund(f"RF-{each[0]:06}", json.loads(each[2]), each[3], each[4]) for each in paid]
    return Order(row[0], row[1], row[2], json.loads(row[3]), row[4], row[5], row[6], row[7], refunds)


server.add_tool(get_order)
server.run("stdio")
