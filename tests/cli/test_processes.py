"""The command in real processes, as a user runs it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread
from processes import run
from shortcuts import finished_demo
from tiny import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.optimised]

UV = [str(Path(sys.executable).with_name("uv"))]


def test_the_demo_runs_without_a_connection(tmp_path_factory):
    folder, printed, said = finished_demo(tmp_path_factory)
    assert "Training tcn+dcm" in said
    assert not re.search("Step |queries from", said)
    results = [json.loads((folder / model / "metrics.json").read_text()) for model in ("tcn", "tcn+dcm")]
    for split in ("test_iid", "test_ood"):
        assert re.search(split + "".join(rf" +{found[split]['R@1,IoU=0.5']:.1f}" for found in results), printed)
    # In test_ood, the training set's habits point to the wrong place, so these hits come from watching.
    assert all(found["test_ood"]["R@1,IoU=0.5"] > 25 for found in results)
    assert imread(folder / "score_map.png").std() > 0.1


def test_preparations_that_are_killed_or_concurrent_leave_one_whole_cache(files, tmp_path):
    code = (
        "import os, sys, vmrjax\n"
        "from vmrjax.data import builder\n"
        "if sys.argv[3] == 'die':\n"
        "    track = builder.track\n"
        "    builder.track = lambda items, text, unit: os._exit(9) if 'val' in text else track(items, text, unit)\n"
        "places = {'data.annotations': sys.argv[1], 'data.features': sys.argv[2]}\n"
        "dataset = vmrjax.prepare(vmrjax.load_config('charades_cd:tcn', places))\n"
        "print(sum(len(example.video.read()) == example.video.rows for example in dataset.all_examples()))"
    )
    environment = os.environ | {"TFDS_DATA_DIR": str(tmp_path / "cache")}

    def start(fate):
        arguments = [sys.executable, "-c", code, files.annotations, files.features, fate]
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True)

    assert start("die").communicate()[0] == ""
    assert [path.name.startswith("incomplete") for path in (tmp_path / "cache").glob("*/*/*")] == [True]
    assert [process.communicate()[0] for process in [start("live"), start("live")]] == ["69\n"] * 2
    assert [path.name for path in (tmp_path / "cache").glob("*/*/*")] == ["1.1.0"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_outside_the_checkout(reference, tmp_path, source):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(*UV, "venv", "--python", sys.executable, tmp_path / "venv")
    run(*UV, "pip", "install", "--python", tmp_path / "venv", package)
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/tensorflow"))
    assert "dcm_table2" in run(tmp_path / "venv" / "bin" / "vmrjax", "list", cwd=tmp_path).stdout
    if source == "git":
        # It is built into the same wheel.
        return
    data = reference / "data"
    printed = run(
        *(tmp_path / "venv" / "bin" / "vmrjax", "train", "--config=charades_cd:tcn+dcm", "--workdir=RUN"),
        *(f"--config.data.annotations={data / 'charades_cd'}", f"--config.data.features={data / 'charades_clip'}"),
        *(f"--config.data.words={data / 'glove' / 'glove.42B.300d.subset.txt'}", "--config.data.missing=skip"),
        *("--config.model.width=16", "--config.train.steps=3"),
        cwd=tmp_path,
    ).stdout
    assert re.search(r"^test_iid +210 .* 613  charades_test_iid.json$", printed, re.MULTILINE)


def test_the_dependencies_have_wheels_for_apple_silicon():
    # `promise`, which TFDS needs, is pure Python and has never had a wheel.
    wheels = ["--only-binary=:all:", "--no-binary=promise", "--python-platform=aarch64-apple-darwin"]
    resolved = run(*UV, "pip", "compile", ROOT / "pyproject.toml", *wheels, MACOSX_DEPLOYMENT_TARGET="14.0").stdout
    assert "array-record==" in resolved
    assert "jaxlib==" in resolved


def test_the_dependencies_leave_colabs_versions_in_place(tmp_path):
    colab = ["flax==0.11.2", "jax==0.11.1", "jaxlib==0.11.1", "numpy==2.1.3"]
    (tmp_path / "colab.txt").write_text("\n".join(colab))
    flags = ["--python-version=3.13", f"--constraint={tmp_path / 'colab.txt'}"]
    assert set(colab) <= set(run(*UV, "pip", "compile", ROOT / "pyproject.toml", *flags).stdout.split())
