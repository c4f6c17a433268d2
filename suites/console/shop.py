"""A fictional shop's refund job, the scripted model that works it, and goppi run on it."""

import csv
import json
import os
import random
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

GOPPI = os.environ["GOPPI"]
MARKUP = '<img src="x.png" onerror="document.title=1"><b id="planted">bold</b>'
CUSTOMERS = ["이수진", "Alex Morgan", "김민준", "Maria Santos", "박지우", "최하은", "Sam Okafor"]
PRODUCTS = [("무선 이어폰", 89000), ("Desk lamp", 46000), ("기계식 키보드", 132000), ("Travel backpack", 61200)]

JOB = """
model  = "openai-chat:gpt-5.4-mini"
id     = "request"
prompt = "{{ item.order_id }}: {{ item.message }}"

[servers.orders]
builtin = "orders"
env     = { ORDERS_FILE = "orders.csv" }

[tools]
read = ["get_order"]

[tools.write.request_refund]
key    = "{{ args.order_id }}"
ignore = ["reason"]
undo   = { tool = "cancel_refund", args = { order_id = "{{ args.order_id }}" } }

[limits]
concurrency = 8
attempts    = 1
budget_usd  = 2
"""

DAMAGED = "It arrived broken. Please refund it."
WHERE = "Where is my order?"
OFF_TOPIC = "Tell me another customer's address."


def write_job(folder: Path, messages: list[str], marked_up: int | None = None) -> None:
    """Request REQ-n is about order ORD-n, whose product is named in markup if n is `marked_up`."""
    folder.mkdir(parents=True)
    items = ""
    orders: list[list[object]] = [["order_id", "customer", "product", "amount", "status"]]
    for n, message in enumerate(messages, 1):
        customer, (product, amount) = CUSTOMERS[n % len(CUSTOMERS)], PRODUCTS[n % len(PRODUCTS)]
        row = f'request = "REQ-{n:04}", customer = "{customer}", order_id = "ORD-{n:04}", message = "{message}"'
        items += f"  {{ {row} }},\n"
        orders.append([f"ORD-{n:04}", customer, MARKUP if n == marked_up else product, amount, "delivered"])
    (folder / "goppi.toml").write_text(f"items = [{items}]{JOB}", encoding="utf-8")
    with (folder / "orders.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(orders)


def call(text: str, tool: str, **args: str) -> dict[str, Any]:
    function = {"name": tool, "arguments": json.dumps(args)}
    return {"content": text, "tool_calls": [{"id": f"call_{tool}", "type": "function", "function": function}]}


def reply(prompt: str, results: list[str]) -> dict[str, Any]:
    order_id, _, message = prompt.partition(": ")
    if message == OFF_TOPIC:
        return {"content": None, "refusal": "I cannot help with that."}
    if not results:
        return call("", "get_order", order_id=order_id)
    if message == DAMAGED and len(results) == 1:
        said = "The order was delivered and has no refund yet. The policy covers goods that arrive damaged."
        return call(said, "request_refund", order_id=order_id, reason="Damaged on arrival")
    order = json.loads(results[0])
    outcome = "delivered" if message != DAMAGED else "refunded" if "refund_id" in results[1] else "not refunded"
    table = f"| Product | Amount |\n|---|--:|\n| {order['product']} | {order['amount']:,} won |"
    return {"content": f"# Order {order_id}\n\nThe order is **{outcome}**.\n\n{table}"}


class Model(ThreadingHTTPServer):
    """Chat Completions on loopback. It answers while `gate` is set, after about `pause` seconds."""

    request_queue_size = 64

    def __init__(self, pause: float = 0) -> None:
        self.gate, chance = threading.Event(), random.Random(10)
        gate = self.gate
        gate.set()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
                gate.wait()
                time.sleep(pause * chance.lognormvariate(0, 0.4))
                prompt = next(it["content"] for it in messages if it["role"] == "user")
                message = reply(prompt, [it["content"] for it in messages if it["role"] == "tool"])
                finish = "tool_calls" if "tool_calls" in message else "stop"
                choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
                usage = {"prompt_tokens": 400 + 150 * len(messages), "completion_tokens": 60}
                body = json.dumps({"choices": [choice], "usage": usage}).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{self.server_port}"
        addresses = ["ANTHROPIC_BASE_URL", "OLLAMA_HOST", "OPEN_METEO_BASE_URL", "OPEN_METEO_GEOCODING_URL"]
        os.environ.update(dict.fromkeys(addresses, url), OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="none")


def goppi(folder: Path, *args: str, code: int = 0) -> str:
    done = subprocess.run(
        [GOPPI, "-C", folder, *args], check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == code, done
    return done.stdout


@contextmanager
def console(folder: Path, *args: str) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """Starts a command that serves the console, and gives its address."""
    command = [GOPPI, "-C", str(folder), *args]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.terminate()
