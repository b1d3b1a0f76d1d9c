"""MkDocs' hooks. The pages are written to be read in a checkout, and these make an offline site of them."""

import html
import os
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).parents[1]
ROOT = DOCS.parent

_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
_MATH = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files: Files, config: Any) -> Files:
    """Adds the README as the first page, and each other file outside `docs` that a page links to."""
    waiting, added = [ROOT / "README.md", *DOCS.rglob("*.md")], set()
    while waiting:
        path = waiting.pop()
        text = path.read_text("utf-8")
        if not path.is_relative_to(DOCS):
            shown = f"# {path.relative_to(ROOT)}\n\n````python\n{text}````\n" if path.suffix == ".py" else text
            files.append(File.generated(config, _address(path), content=shown))
        linked = {(path.parent / link).resolve() for link in _LINK.findall(text)} if path.suffix == ".md" else set()
        new = {one for one in linked - added - {ROOT / "README.md"} if one.is_file() and not one.is_relative_to(DOCS)}
        added |= new
        waiting += new
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Turns each link between files into one between addresses. MkDocs then finds those that lead nowhere."""
    address = page.file.src_uri
    if address.endswith(".py.md"):
        # As one result of a search, a whole file would push the others off the screen.
        page.meta["search"] = {"exclude": True}
        return markdown
    folder = (DOCS / address).parent if (DOCS / address).exists() else ROOT
    return _LINK.sub(
        lambda link: os.path.relpath(_address((folder / link[0]).resolve()), Path(address).parent), markdown
    )


def on_page_content(content: str, **_: Any) -> str:
    """Browsers draw MathML themselves."""
    return _MATH.sub(
        lambda tex: convert(html.unescape(tex[2]), display="block" if tex[1] == "div" else "inline"), content
    )


def _address(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return "index.md" if name == "README.md" else f"{name}.md" if path.suffix == ".py" else name
