"""The tools of the Python servers, and their command line."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import urlencode
from urllib.request import urlopen

from pydantic import BaseModel

Transport = Literal["stdio", "sse", "streamable-http"]


class Weather(BaseModel):
    location: str
    temperature_c: float
    humidity: int


class Line(BaseModel):
    price: int
    count: int = 1


def fetch(variable: str, path: str, **query: object) -> Any:
    with urlopen(f"{os.environ[variable]}{path}?{urlencode(query)}", timeout=30) as reply:
        return json.load(reply)


def get_weather_info(location: str) -> Weather:
    """The current weather of a city."""
    language = "en" if location.isascii() else "ko"
    place = fetch("OPEN_METEO_GEOCODING_URL", "/v1/search", name=location, count=1, language=language)["results"][0]
    now = fetch(
        "OPEN_METEO_BASE_URL",
        "/v1/forecast",
        latitude=place["latitude"],
        longitude=place["longitude"],
        current="temperature_2m,relative_humidity_2m",
    )["current"]
    return Weather(location=place["name"], temperature_c=now["temperature_2m"], humidity=now["relative_humidity_2m"])


def total(lines: list[Line], note: str | None = None) -> str:
    """Adds up an order. Its schema has a `$ref` and an `anyOf`."""
    return f"{note}: {sum(line.price * line.count for line in lines)}원"


def explode() -> str:
    """Always fails."""
    raise ValueError("as promised")


TOOLS: list[Callable[..., object]] = [get_weather_info, total, explode]


def command_line() -> tuple[Transport, int]:
    """`stdio`, `sse PORT` or `streamable-http PORT`."""
    match sys.argv[1:]:
        case ["stdio"]:
            return "stdio", 0
        case ["sse", port]:
            return "sse", int(port)
        case ["streamable-http", port]:
            return "streamable-http", int(port)
    sys.exit(command_line.__doc__)
