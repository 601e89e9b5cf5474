"""Fills the HTML templates of this folder. Users' text stays text."""

from pathlib import Path
from typing import Any

import jinja2

from reot_mm.files import write_text


def write_html(path: Path, template: str, **values: Any) -> None:
    loader = jinja2.PackageLoader("reot_mm.reports", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    write_text(path, pages.get_template(template).render(**values))
