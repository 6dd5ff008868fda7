"""Self-contained pages. A template extends "base.html", and may import the macros of "parts.html"."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from simstudy.version import __version__

TEMPLATES = Path(__file__).with_name("templates")


def render(template: Path, **context: Any) -> str:
    """The page that a template file makes of `context`. Every value is escaped."""
    environment = Environment(
        loader=FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embedded"] = _embedded
    return environment.get_template(template.name).render(version=__version__, **context)


def _embedded(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
