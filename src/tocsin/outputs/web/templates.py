"""The Jinja environment of every page."""

from datetime import datetime
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tocsin.outputs import guidance
from tocsin.outputs.phrases import known_hosts, period, quantity, route
from tocsin.outputs.text import printable
from tocsin.outputs.web import drawings, graph
from tocsin.records.wording import counted, duration_text, volume


def environment(*packages: str) -> Environment:
    """Templates lie in the packages themselves. Whatever they show is escaped and printable."""
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(name, "") for name in (*packages, __package__)]),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    pages.filters |= {
        "counted": counted,
        "lasting": duration_text,
        "volume": volume,
        "quantity": quantity,
        "kind_title": guidance.title,
    }
    pages.globals |= {"guidance": guidance, "drawings": drawings, "graphs": graph}
    pages.globals |= {"known_hosts": known_hosts, "period": period, "route": route}
    return pages


def stylesheet() -> str:
    return files(__package__).joinpath("style.css").read_text(encoding="utf-8")


def _shown(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
