"""A Matplotlib figure, drawn as PNG and PDF, with its caption."""

import dataclasses
import io
import textwrap
import threading
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from vmrjax._support.printing import printable

_STYLE: Any = {
    # Users' text stays text.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,
}
_DOTS_PER_INCH = 120
# Matplotlib's style belongs to the whole process.
_ONE_AT_A_TIME = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes = dataclasses.field(repr=False)
    pdf: bytes = dataclasses.field(repr=False)

    @classmethod
    def of(cls, name: str, caption: str, draw: Callable[..., Figure], *arguments: Any) -> "Picture":
        """Returns the picture of the figure that `draw(*arguments)` makes."""
        png, pdf = io.BytesIO(), io.BytesIO()
        with _ONE_AT_A_TIME, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            # Such a character is drawn as a box. The caption has it whole.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = draw(*arguments)
            figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
            figure.set_layout_engine("none")
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return cls(name, caption, png.getvalue(), pdf.getvalue())

    def _repr_png_(self) -> bytes:
        return self.png


def label(text: str, width: int = 40) -> str:
    """Returns the text cut to two lines, since long text would squeeze the axes to nothing."""
    return textwrap.fill(printable(text), width, max_lines=2, placeholder="…")
