"""Uses vmrjax with the extras' modules blocked. test_structure.py runs it."""

import contextlib
import io
import sys
from pathlib import Path

blocked, annotations, features, folder = sys.argv[1:]
sys.modules.update(dict.fromkeys(blocked.split(",")))

import numpy as np  # noqa: E402

import vmrjax  # noqa: E402
from vmrjax.cli.main import main  # noqa: E402


def run(*arguments):
    with contextlib.redirect_stderr(said := io.StringIO()):
        try:
            main(arguments)
        except SystemExit as stop:
            return stop.code or 0, said.getvalue()
    return 0, said.getvalue()


out, rows = Path(folder), next(Path(features).iterdir())
data = [f"--config.data.annotations={annotations}", f"--config.data.features={features}"]
for command in (
    ["--help"],
    ["serve", "--help"],
    ["train", "--config=charades_cd:freq_prior", f"--workdir={out / 'run'}", *data],
    ["predict", f"--model={out / 'run'}", f"--video={rows}", "--query=a door"],
    ["audit", f"--annotations={annotations}", f"--out={out / 'audit'}"],
):
    status, said = run(*command)
    assert status == 0, said

retriever = vmrjax.load(Path(__file__).parent / "fixtures" / "format_1" / "export")
found = retriever.search(np.ones((9, 32)), ["opens the door"])
assert vmrjax.score([found[0][0][:2]], found)["mIoU"] == 100
assert not [name for name in sys.modules if name.startswith(("vmrjax.video", "vmrjax.serving"))]
assert all(getattr(vmrjax, name) for name in vmrjax.__all__)

for command in (
    ["extract", f"--videos={out}", f"--out={out / 'library'}"],
    ["serve", f"--video={out}", "--port=0"],
    ["predict", f"--video={out / 'a.mp4'}", "--query=a door"],
    ["predict", f"--model={out / 'run'}", f"--video={rows}", "--query=a door", f"--html={out / 'a.html'}"],
    ["fetch", "siglip"],
):
    status, said = run(*command)
    assert (status, said.count("\n"), "pip install '.[video]'" in said) == (2, 1, True), said
