"""Tables in LaTeX, laid out to be pasted into a two-column paper and still be read."""

import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from vmrjax._support.printing import printable
from vmrjax._support.tables import Table

_MATHS = {"±": "pm", "×": "times", "≥": "geq", "≤": "leq", "α": "alpha", "η": "eta", "λ": "lambda", "ρ": "rho"}
_LATEX_ESCAPES = str.maketrans(
    {special: f"\\{special}" for special in "#$%&_{}"}
    # These would make a ligature, or be read as an argument of the line break before them.
    | {special: f"{{{special}}}" for special in "[]*`"}
    | {"-": "-{}", '"': r'\texttt{"}', "\\": r"\textbackslash{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {symbol: f"\\ensuremath{{\\{name}}}" for symbol, name in _MATHS.items()}
    | {"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''"}
    | {"ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "ł": r"\l{}"}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_LATEX_PREAMBLE = r"""\documentclass[twocolumn]{article}
\usepackage[textwidth=175mm,textheight=225mm]{geometry}
\usepackage{graphicx}
\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{\let\toprule\hline\let\midrule\hline\let\bottomrule\hline}
\pagestyle{empty}
"""
# In characters of `\footnotesize`: one column and the whole width of CVPR's or ACL's page, and the gap between cells.
_COLUMN, _PAGE, _GAP = 62, 140, 2
_WIDEST_TEXT, _WIDEST_HEADING = 32, 9
_LINES_OF_A_PAGE, _CHARACTERS_OF_A_NOTE_LINE = 58, 130
# LaTeX holds only so many tables back.
_MOST_FLOATS = 16


def as_latex(tables: Sequence[Table]) -> str:
    """Returns a document that any LaTeX engine compiles, whatever text the tables hold."""
    floats = [one for table in tables for one in _floats(table)]
    body = "\\clearpage\n".join("\n".join(floats[at : at + _MOST_FLOATS]) for at in range(0, len(floats), _MOST_FLOATS))
    # pdfLaTeX stops at a character that it has no glyph for. The other engines take any.
    declarations = "".join(
        f"\\DeclareUnicodeCharacter{{{ord(character):04X}}}{{{_stand_in(character)}}}\n"
        for character in sorted(set(body))
        if not character.isascii()
    )
    for_pdflatex = f"\\ifdefined\\DeclareUnicodeCharacter\n{declarations}\\fi\n"
    return f"{_LATEX_PREAMBLE}{for_pdflatex}\\begin{{document}}\n\n{body}\n\\end{{document}}\n"


def _floats(table: Table) -> Iterator[str]:
    """Yields one float, or several for a table that is wider or longer than a page. The last has the notes."""
    cells = [
        [
            textwrap.wrap(printable(cell), _WIDEST_TEXT, break_on_hyphens=False)
            if index in table.text_columns
            else [cell]
            for index, cell in enumerate(row)
        ]
        for row in table.rows
    ]
    header = [textwrap.wrap(printable(cell), _WIDEST_HEADING, break_long_words=False) for cell in table.header]
    widths = [
        _GAP + max((len(line) for cell in column for line in cell), default=0)
        for column in zip(header, *cells, strict=True)
    ]
    notes = " ".join(table.notes)
    heights = [max(1, *map(len, row)) for row in cells]
    room = max(_LINES_OF_A_PAGE - len(notes) // _CHARACTERS_OF_A_NOTE_LINE, _LINES_OF_A_PAGE // 4)
    parts = [(columns, rows) for columns in _columns(table, widths) for rows in _packed(heights, room - 6)]
    for number, (columns, rows) in enumerate(parts, 1):
        sides = {index: "l" if index in table.text_columns else "r" for index in columns}
        kind = "table" if sum(widths[index] for index in columns) <= _COLUMN and len(rows) < room / 2 else "table*"
        title = table.title + (f" ({number} of {len(parts)})" if len(parts) > 1 else "")
        shown = notes if number == len(parts) else ""
        yield "\n".join(
            [
                f"\\begin{{{kind}}}[tp]\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}",
                f"\\caption{{{_escaped(title)}}}\\smallskip",
                # For a page that is narrower still.
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                f"\\begin{{tabular}}{{{''.join(sides.values())}}}",
                *(r"\toprule", _line(header, "b", sides), r"\midrule"),
                *(
                    r"\midrule " * (row in table.breaks and row != rows[0]) + _line(cells[row], "t", sides)
                    for row in rows
                ),
                r"\bottomrule",
                r"\end{tabular}}",
                f"\\par\\smallskip\\parbox{{\\linewidth}}{{\\scriptsize\\raggedright {_escaped(shown)}}}",
                f"\\end{{{kind}}}\n",
            ]
        )


def _columns(table: Table, widths: Sequence[int]) -> list[list[int]]:
    """Returns sets of columns that each fit the page. A figure stays with the intervals and the p that follow it."""
    texts = list(table.text_columns)
    groups: list[list[int]] = []
    for index in (index for index in range(len(widths)) if index not in texts):
        if not groups or table.header[index] not in table.details:
            groups.append([])
        groups[-1].append(index)
    sizes = [sum(widths[index] for index in group) for group in groups]
    sets = _packed(sizes, _PAGE - sum(widths[index] for index in texts))
    return [sorted(texts + [index for group in chosen for index in groups[group]]) for chosen in sets]


def _packed(sizes: Sequence[int], room: int) -> list[list[int]]:
    """Returns the indices in runs whose sizes add up to `room` at most, but for one that is larger alone."""
    runs: list[list[int]] = [[]]
    for index, size in enumerate(sizes):
        if runs[-1] and size + sum(sizes[other] for other in runs[-1]) > room:
            runs.append([])
        runs[-1].append(index)
    return runs


def _line(row: Sequence[Sequence[str]], anchor: str, sides: Mapping[int, str]) -> str:
    return " & ".join(_stacked(row[index], anchor, side) for index, side in sides.items()) + r" \\"


def _stacked(lines: Sequence[str], anchor: str, side: str) -> str:
    text = r"\\".join(map(_escaped, lines))
    return f"\\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\\end{{tabular}}" if len(lines) > 1 else text


def _escaped(text: str) -> str:
    return unicodedata.normalize("NFC", printable(text)).translate(_LATEX_ESCAPES)


def _stand_in(character: str) -> str:
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[U+{ord(character):04X}]}}"
