"""A Matplotlib figure as the bytes of its images. The layout is computed once, and each format is drawn once."""

import base64
import io
import re
import warnings
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mixtura.runtime.processes import Defer, defer_locally

_DOTS_PER_INCH = 200
_MISSING_GLYPH = r"Glyph \d+ .*missing"
_MAX_VECTOR_BYTES = 600_000
_MARKER_BYTES = 120
_VERTEX_BYTES = 25
# Text stays text, so that it can be edited, and so that the viewer's fonts supply the glyphs that Matplotlib lacks.
_SVG_SETTINGS: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "mixtura", "svg.image_inline": True}
_PDF_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42}  # publishers refuse the default, Type 3 fonts
# Users' own settings must not crop a figure, whose size the documents state.
_SAVE_SETTINGS: dict[Any, Any] = {
    "savefig.bbox": "standard",
    "figure.constrained_layout.use": False,
    "figure.autolayout": False,
}


class Image:
    """A figure's `png`, its `vector_files` and its `size` in inches. With `lacks_glyphs`, only the SVG has all text."""

    def __init__(self, figure: Figure, defer: Defer = defer_locally) -> None:
        self.size = tuple(figure.get_size_inches().tolist())
        with warnings.catch_warnings(record=True) as caught, rc_context(_SAVE_SETTINGS):
            warnings.filterwarnings("always", _MISSING_GLYPH)
            figure.set_dpi(_DOTS_PER_INCH)
            if engine := figure.get_layout_engine():
                engine.execute(figure)
                figure.set_layout_engine(None)  # or each `savefig` would draw twice
            self.png = _save_figure(
                figure, "png", metadata={"Software": None}, pil_kwargs={"compress_level": 3}
            )
        self.lacks_glyphs = any(re.match(_MISSING_GLYPH, str(warning.message)) for warning in caught)
        self._get_vector_files = defer(partial(_render_vector_files, figure, self.lacks_glyphs))

    @cached_property
    def vector_files(self) -> dict[str, bytes]:
        """The content for the extension "svg", and unless `lacks_glyphs` for "pdf"."""
        return self._get_vector_files()

    @property
    def svg(self) -> bytes:
        return self.vector_files["svg"]

    def to_data_url(self) -> str:
        media_type, content = ("svg+xml", self.svg) if self.lacks_glyphs else ("png", self.png)
        return f"data:image/{media_type};base64,{base64.b64encode(content).decode()}"


def _render_vector_files(figure: Figure, lacks_glyphs: bool) -> dict[str, bytes]:
    _rasterize_dense_artists(figure)
    with warnings.catch_warnings(), rc_context(_SAVE_SETTINGS | _SVG_SETTINGS | _PDF_SETTINGS):
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        files = {"svg": _save_figure(figure, "svg", metadata={"Creator": None, "Date": None})}
        if not lacks_glyphs:
            files["pdf"] = _save_figure(
                figure, "pdf", metadata=dict.fromkeys(["Creator", "Producer", "CreationDate"])
            )
    return files


def _save_figure(figure: Figure, file_format: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=file_format, dpi=_DOTS_PER_INCH, facecolor="white", **options)
    return stream.getvalue()


def _rasterize_dense_artists(figure: Figure) -> None:
    """Mark the largest artists as bitmaps, until the others take at most `_MAX_VECTOR_BYTES`."""
    artists = [
        artist
        for ax in figure.axes
        for artist in ax.get_children()
        if isinstance(artist, Line2D | Collection)
    ]
    total = 0
    for artist in sorted(artists, key=_estimate_svg_bytes):
        total += _estimate_svg_bytes(artist)
        if total > _MAX_VECTOR_BYTES:
            artist.set_rasterized(True)


def _estimate_svg_bytes(artist: Line2D | Collection) -> int:
    if isinstance(artist, Line2D):
        has_markers = artist.get_marker() not in ("None", "none", "")
        return len(artist.get_path()) * (_MARKER_BYTES if has_markers else _VERTEX_BYTES)
    paths = artist.get_paths()
    n_elements = max(len(paths), np.shape(artist.get_offsets())[0])
    return _MARKER_BYTES * n_elements + _VERTEX_BYTES * sum(map(len, paths))
