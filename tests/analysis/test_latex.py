"""Tables in a two-column paper."""

import pytest
from processes import program, run

from vmrjax._support.tables import Table
from vmrjax.analysis.documents.latex import as_latex

pytestmark = pytest.mark.slow


def test_no_table_runs_over_its_column_or_its_page_and_no_figure_is_lost(tmp_path):
    def table(columns, rows):
        header = ["system", *(f"R@1,IoU=0.{column} test_ood" for column in range(columns))]
        name = "moment_detr train.learning_rate=0.001 model.width=64"
        body = [[name, *(f"{row}.{column:02} ± 1.0" for column in range(columns))] for row in range(rows)]
        return Table("Charades-CD", header, body, notes=["A note that goes on. " * 20])

    (tmp_path / "tables.tex").write_text(as_latex([table(2, 3), table(6, 3), table(20, 3), table(3, 70)]))
    log = run(program("pdflatex"), "-interaction=nonstopmode", "-no-shell-escape", "tables.tex", cwd=tmp_path).stdout
    assert not [fault for fault in ("Overfull", "too large") if fault in log]
    printed = run(program("pdftotext"), tmp_path / "tables.pdf", "-").stdout
    assert all(figure in printed for figure in ("2.19", "69.02"))
