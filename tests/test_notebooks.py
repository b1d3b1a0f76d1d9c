import importlib.metadata
import re
import subprocess
import sys
from types import SimpleNamespace

import jax.extend.core
import nbformat
import pytest
from nbclient import NotebookClient
from tiny import ROOT

import vmrjax

NOTEBOOKS = {path.stem: nbformat.read(path, 4) for path in sorted((ROOT / "colab").glob("*.ipynb"))}
# What each must have printed.
EXPECTED = {
    "audit": "watches the video",
    "dcm_table": r"(?s)GENERATED.*tcn\+dcm +1 +(9\d|100)\.\d .* 59\.7",
    "layers": r"R@1 at IoU 0.7: (9\d|100)\.",
    "search": "a cat: 4 to 7 s",
    "train": "blind_tan guesses",
}


def code_of(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_runs_unedited_and_shows_pictures(name, tmp_path, monkeypatch):
    monkeypatch.setenv("VMRJAX_SMALL", "1")
    notebook = NOTEBOOKS[name]
    NotebookClient(notebook, timeout=600, kernel_name="python3", resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in code_of(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert re.search(EXPECTED[name], "".join(output.get("text", "") for output in outputs))


def test_they_use_only_public_names_and_share_their_first_cell():
    assert NOTEBOOKS.keys() == EXPECTED.keys()
    assert len({code_of(notebook)[0].source.replace("[video]", "") for notebook in NOTEBOOKS.values()}) == 1
    for notebook in NOTEBOOKS.values():
        code = "\n".join(cell.source for cell in code_of(notebook)[1:])
        assert {word.split("(")[0] for word in code.split("vmrjax.")[1:]} <= set(vmrjax.__all__)


def test_the_first_cell_installs_from_a_path_and_keeps_the_machines_jax(monkeypatch, tmp_path):
    present = [
        SimpleNamespace(name=name, version="0.11.1") for name in ("jax", "jaxlib", "jax-cuda12-plugin", "pandas")
    ]
    commands, cell = [], code_of(NOTEBOOKS["search"])[0].source
    monkeypatch.setattr(importlib.metadata, "distributions", lambda: present)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: commands.append(command))
    monkeypatch.chdir(ROOT / "colab")
    monkeypatch.setattr(jax, "core", SimpleNamespace())
    exec(cell, {})
    assert jax.core.get_opaque_trace_state is jax.extend.core.get_opaque_trace_state
    pins = ["jax==0.11.1", "jaxlib==0.11.1", "jax-cuda12-plugin==0.11.1"]
    assert commands == [[sys.executable, "-m", "pip", "install", "--quiet", f"{ROOT.resolve()}[video]", *pins]]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        exec(cell.replace('SOURCE = ".."', 'SOURCE = "vmrjax"'), {})
