"""The document that a report or an audit returns: a page that needs no network, and the same facts as JSON."""

import base64
import dataclasses
import html
import importlib.resources
import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from vmrjax._support.files import write_atomic
from vmrjax._support.outputs import OutputFolder, has_mark
from vmrjax._support.printing import printable
from vmrjax._support.tables import Table
from vmrjax.analysis.documents.pictures import Picture

_PAGE = "index.html"
_FIGURES = "figures"
# The page's security policy also tells it from a page of the user's own.
_MARK = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

_log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    # `good`, `mixed` or `bad`.
    tone: str
    headline: str
    reasons: str


class Section(NamedTuple):
    title: str
    # A string is a paragraph.
    blocks: Sequence[str | Table | Picture]


@dataclasses.dataclass(frozen=True, repr=False)
class Document:
    """A report or an audit. Printing it gives its verdicts or else its tables, and a notebook shows its page."""

    title: str
    verdicts: Sequence[Verdict]
    sections: Sequence[Section]
    # What its JSON file holds.
    facts: dict[str, Any]

    @property
    def pictures(self) -> dict[str, Picture]:
        return {block.name: block for block in self._blocks() if isinstance(block, Picture)}

    @property
    def tables(self) -> list[Table]:
        return [block for block in self._blocks() if isinstance(block, Table)]

    def as_html(self) -> str:
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
        return environment.from_string(source).render(document=self)

    def write(self, out: Path, facts_file: str, others: Mapping[str, str], inputs: Sequence[Path] = ()) -> None:
        """Writes the page, the facts, the pictures and the other files, none of which may replace an input."""
        with output_folder(out, facts_file, list(others), inputs).writing() as folder:
            write_atomic(folder / facts_file, json.dumps(self.facts, indent=2) + "\n")
            for name, text in {_PAGE: self.as_html(), **others}.items():
                write_atomic(folder / name, text.encode(errors="replace"))
            for name, picture in self.pictures.items():
                write_atomic(folder / _FIGURES / f"{name}.png", picture.png)
                write_atomic(folder / _FIGURES / f"{name}.pdf", picture.pdf)
        _log.info("The page is %s", out / _PAGE)

    def __str__(self) -> str:
        verdicts = [f"{printable(verdict.headline)}\n{printable(verdict.reasons)}" for verdict in self.verdicts]
        return "\n\n".join(verdicts or map(Table.as_text, self.tables))

    def __repr__(self) -> str:
        return f"Document({self.title!r})"

    def _repr_html_(self) -> str:
        page = html.escape(self.as_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40rem;border:0"></iframe>'

    def _blocks(self) -> Iterator[str | Table | Picture]:
        return (block for section in self.sections for block in section.blocks)


def output_folder(out: Path, facts_file: str, others: Sequence[str], inputs: Sequence[Path]) -> OutputFolder:
    """Returns the folder for a document. It raises at once if a user's file is in the way."""

    def recognise(folder: Path) -> list[str]:
        if not ((folder / _PAGE).is_file() and has_mark(folder / _PAGE, _MARK)):
            return []
        if not json.loads((folder / facts_file).read_bytes()).keys() & {"figures", "baselines"}:
            return []
        # The page holds a copy of each of its pictures.
        page = (folder / _PAGE).read_bytes()
        drawn = [path.stem for path in (folder / _FIGURES).glob("*.png") if base64.b64encode(path.read_bytes()) in page]
        return [_PAGE, facts_file, *others, *(f"{_FIGURES}/{name}.{kind}" for name in drawn for kind in ("png", "pdf"))]

    folder = OutputFolder(out, Path(facts_file).stem, inputs, recognise)
    folder.check([_PAGE, facts_file, *others])
    return folder


def as_json_values(facts: Any) -> Any:
    """Returns the facts with named tuples as objects, and with NaN, which JSON lacks, as null."""
    if hasattr(facts, "_asdict"):
        facts = facts._asdict()
    if isinstance(facts, Mapping):
        return {name: as_json_values(value) for name, value in facts.items()}
    if isinstance(facts, list | tuple):
        return list(map(as_json_values, facts))
    if isinstance(facts, float):
        return None if math.isnan(facts) else float(facts)
    return facts
