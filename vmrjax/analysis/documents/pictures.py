"""A Matplotlib figure, drawn as PNG and PDF, with its caption."""

import contextlib
import dataclasses
import io
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator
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
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.dpi": 120,
    "pdf.fonttype": 42,
}
# Matplotlib's style belongs to the whole process.
_ONE_AT_A_TIME = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes = dataclasses.field(repr=False)
    figure: Figure = dataclasses.field(repr=False, compare=False)

    @classmethod
    def of(cls, name: str, caption: str, draw: Callable[..., Figure], *arguments: Any) -> "Picture":
        """Returns the picture of the figure that `draw(*arguments)` makes."""
        png = io.BytesIO()
        with _drawing():
            with matplotlib.rc_context({"figure.constrained_layout.use": True}):
                figure = draw(*arguments)
            # A figure that keeps its layout engine is drawn twice for each file.
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)
            figure.savefig(png, format="png", dpi="figure")
        return cls(name, caption, png.getvalue(), figure)

    @property
    def pdf(self) -> bytes:
        pdf = io.BytesIO()
        with _drawing():
            self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return pdf.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png


@contextlib.contextmanager
def _drawing() -> Iterator[None]:
    with _ONE_AT_A_TIME, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Such a character is drawn as a box. The caption has it whole.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def label(text: str, width: int = 40) -> str:
    """Returns the text cut to two lines, since long text would squeeze the axes to nothing."""
    return textwrap.fill(printable(text), width, max_lines=2, placeholder="…")
