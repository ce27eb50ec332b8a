"""One self-contained HTML page from a template: its style and figures are inside it, and it runs no script.

A template extends `base.html`, fills the blocks `title`, `subtitle` and `content`, and takes `table`,
`figure`, `facts` and `notes` from `parts.html`. Every value is escaped.
"""

import math
from functools import cache
from numbers import Integral, Real
from typing import Any

import jinja2

from mixtura.report.images import Image
from mixtura.tables.formats import replace_control_characters
from mixtura.version import __version__


def cell(value: Any, float_format: str = ".4g") -> str:
    """A value as a table shows it: integers in full, floats in `float_format`, a missing one as a dash."""
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return "–"
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return format(value, "," if isinstance(value, Integral) else float_format).replace("-", "−")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mixtura.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(embedded=lambda figure: Image(figure).to_data_url(), cell=cell)
    environment.globals["version"] = __version__
    return environment


def render(template: str, **context: Any) -> str:
    """The page that `template`, a file in `report/templates`, makes of `context`."""
    return replace_control_characters(_environment().get_template(template).render(context))
