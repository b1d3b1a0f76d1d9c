"""Models that travel: exports, imports, StableHLO, and what earlier releases stored."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import run
from shortcuts import train_at_random
from test_goldens import Golden
from tiny import NETWORKS, ROOT, TinyFiles, code_block, contents, read_lines

import vmrjax
from vmrjax.ops.resampling import pad_to, source_ranges, unit_rows
from vmrjax.storage.exports import read_model

STORED = ROOT / "tests" / "fixtures" / "format_1"


def data_flags(files):
    return [f"--config.data.{name}={getattr(files, name)}" for name in ("annotations", "features")]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("exported")
    files = TinyFiles(root / "data")
    with files.words.open("a") as vectors:
        vectors.write("gate 0.1 0.2 0.3 0.4 0.5 0.6\n")
    vmrjax.train(files.config(overrides={"train.steps": 3}), root / "run")
    return vmrjax.export(root / "run", root / "export")


@pytest.mark.slow
@pytest.mark.parametrize("model", [*NETWORKS, "freq_prior", "kde_prior", "predict_all"])
def test_an_export_alone_gives_the_runs_own_predictions(model, files, tmp_path, cli, monkeypatch):
    train_at_random(monkeypatch)
    is_network = model in NETWORKS
    overrides = {"train.steps": 2} | ({"model.layers": 2} if "tan" in model else {})
    vmrjax.train(files.config(model, overrides), tmp_path / "run")
    assert cli("export", f"--workdir={tmp_path / 'run'}", f"--out={tmp_path / 'made'}").status == 0
    expected, lines = (
        contents(tmp_path / "run" / "predictions"),
        read_lines(tmp_path / "run/predictions/test_iid.jsonl"),
    )
    # Only training answers the validation split.
    del expected[Path("val.jsonl")]
    moved = shutil.move(tmp_path / "made", tmp_path / "elsewhere")
    for folder in ("run", "data"):
        shutil.rmtree(tmp_path / folder)
    again = TinyFiles(tmp_path / "again")
    assert cli("evaluate", f"--model={moved}", *data_flags(again), f"--out={tmp_path / 'out'}").status == 0
    assert contents(tmp_path / "out" / "predictions").keys() == expected.keys()
    for name, content in expected.items():
        found = [line["moments"] for line in read_lines(tmp_path / "out" / "predictions" / name)]
        for moments, line in zip(found, content.splitlines(), strict=True):
            np.testing.assert_allclose(moments, json.loads(line)["moments"], atol=1e-5)
    if not is_network or "dfm" in model:
        retriever, path = vmrjax.load(moved), again.features / "test_iid0.npy"
        video = retriever.encode_video(path, seconds_per_row=1 + 0.25 / len(np.load(path)))
        np.testing.assert_allclose(retriever.search(video, lines[0]["sentence"]), lines[0]["moments"], atol=1e-5)


def test_an_export_holds_no_optimiser_pickle_or_path(exported):
    stored = contents(exported)
    assert {path.parts[0] for path in stored} == {
        "export.json",
        "README.md",
        "params",
        "vocabulary.npz",
        "more_words.npz",
    }
    assert not [name for name, content in stored.items() if str(exported.parents[1]).encode() in content]
    assert np.load(exported / "more_words.npz", allow_pickle=False)["vectors"].dtype == np.float16
    card = (exported / "README.md").read_text()
    assert all(fact in card for fact in ("charades_cd, 8 training videos", "width 5", "not recorded", "test_ood"))


def test_it_knows_the_files_other_words_and_warns_of_the_rest(exported, files, cli):
    def predict(query, video=files.features / "test_iid0.npy"):
        return cli("predict", f"--model={exported}", f"--video={video}", f"--query={query}", "--json")

    known, unknown = predict("a gate"), predict("a portal")
    assert "does not know" not in known.err
    assert "reads it without: portal" in unknown.err
    assert predict("portal").refused("knows no word of the query: portal")
    assert json.loads(known.out)["moments"] != json.loads(unknown.out)["moments"]
    assert "cut to its first 128 words" in predict("door " * 130).err
    np.save(files.features / "wide.npy", np.ones((9, 7)))
    assert predict("door", files.features / "wide.npy").refused("width 7", "trained on 5")


def test_new_words_are_not_scored_as_unknown_for_lack_of_the_vector_file(files, tmp_path):
    vmrjax.train(files.config(overrides={"train.steps": 1}), tmp_path / "run")
    moved = files.words.rename(tmp_path / "moved.txt")
    files.change("test_ood", "test_ood0", sentences=["gate"])
    with pytest.raises(vmrjax.UserError, match=r"keeps no vectors for .*gate.*--config\.data\.words"):
        vmrjax.evaluate(tmp_path / "run")
    assert vmrjax.evaluate(tmp_path / "run", {"data.words": moved})


def test_a_video_is_refused_before_any_download_if_the_model_cannot_use_it(exported, hour, cli):
    assert cli("predict", f"--model={exported}", f"--video={hour}", "--query=door").refused("width 768", "trained on 5")


def test_a_damaged_export_names_its_file_and_nothing_is_overwritten(exported, tmp_path, cli):
    for index, name in enumerate(name for name in contents(exported) if name.name != "README.md"):
        copy = shutil.copytree(exported, tmp_path / str(index))
        (copy / name).write_bytes((copy / name).read_bytes()[:-3])
        assert cli("evaluate", f"--model={copy}").refused(copy / name, "damaged")
        (copy / name).unlink()
        assert cli("evaluate", f"--model={copy}").refused(copy / name, "missing")
    assert cli("evaluate", f"--model={tmp_path}").refused("no export or run there")
    (tmp_path / "export.json").write_text('{"format": 99}')
    assert cli("evaluate", f"--model={tmp_path}").refused("format 99 is newer")
    assert cli("export", f"--workdir={exported.parent / 'run'}", f"--out={exported}").refused("is there already")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tcn+dcm", "vslnet", "robust"])
def test_stablehlo_answers_at_any_batch_size_in_a_process_without_vmrjax(model, files, tmp_path, monkeypatch):
    train_at_random(monkeypatch)
    vmrjax.train(files.config(model, {"train.steps": 2}), tmp_path / "run")
    out = vmrjax.export(tmp_path / "run", tmp_path / "exported", stablehlo=True)
    assert not any(str(place).encode() in (out / "model.stablehlo").read_bytes() for place in (ROOT, sys.prefix))
    lines = read_lines(tmp_path / "run" / "predictions" / "test_ood.jsonl")[:7]
    videos = [np.load(files.features / f"{line['video']}.npy").astype(np.float32) for line in lines]
    inputs = read_model(out).vocabulary.encode([line["sentence"] for line in lines], 32, 32)._asdict()
    if model == "vslnet":
        inputs |= {"rows": [pad_to(rows, 128) for rows in videos], "mask": [np.arange(128) < len(v) for v in videos]}
    elif model == "robust":
        inputs |= {"rows": [pad_to(unit_rows(v), 64) for v in videos], "mask": [np.arange(64) < len(v) for v in videos]}
        inputs["row_seconds"] = np.array([1 + 0.25 / len(rows) for rows in videos], np.float32)
    else:
        inputs["rows"] = [
            [unit_rows(rows)[slice(*ends)].mean(0) for ends in source_ranges(len(rows), 16)] for rows in videos
        ]
    np.savez(tmp_path / "inputs.npz", **inputs)
    code = (
        "import json, sys, numpy\n"
        "sys.modules['vmrjax'] = None\n"
        "for size in (1, 7):\n"
        "    inputs = {name: array[:size] for name, array in numpy.load('inputs.npz').items()}\n"
        f"    exec({code_block('docs/how-to/export-a-model.md', 'deserialize')!r})\n"
        "print(json.dumps([model.platforms, answer['spans'].tolist(), answer['scores'].tolist()]))"
    )
    platforms, spans, scores = json.loads(run(sys.executable, "-c", code, cwd=tmp_path).stdout)
    assert platforms == ["cpu", "cuda", "tpu"]
    expected, durations = np.array([line["moments"] for line in lines]), np.array([len(rows) + 0.25 for rows in videos])
    np.testing.assert_allclose(spans * durations[:, None, None], expected[..., :2], atol=1e-4)
    np.testing.assert_allclose(scores, expected[..., 2], atol=1e-5)


@pytest.mark.slow
@pytest.mark.golden
@pytest.mark.parametrize("name", ["tcn_dcm", "tan_pool_n16", "vslnet_rnn_unpadded"])
def test_an_imported_checkpoint_gives_the_official_answers(reference, name, tmp_path, cli):
    torch = pytest.importorskip("torch", reason="`make test-slow` installs it")
    golden = Golden(reference, name, np.float32)
    inputs, flags = golden.inputs, ["--dataset=charades_sta", f"--out={tmp_path / 'out'}"]
    torch.save({key: torch.tensor(array) for key, array in golden.group("weights").items()}, tmp_path / "iter.pkl")
    command = ["import", f"--checkpoint={tmp_path / 'iter.pkl'}", *flags]
    if "vslnet" in name:
        assert cli(*command).refused("--vocabulary=FILE")
        sizes, alphabet = golden.official.sizes, [chr(0x4E00 + index) for index in range(1000)]
        # Each word is spelled with the characters that the recording gave it.
        ids, spelled = inputs["word_ids"][0], inputs["char_ids"][0]
        words = ["".join(alphabet[at] if at > 1 else "x" for at in word if at) for word in spelled[ids != 0]]
        named = {f"w{index}": index for index in range(2, sizes["words"] + 2) if index not in ids}
        word_dict = named | {word: int(index) for word, index in zip(words, ids, strict=False) if index > 1}
        char_dict = {alphabet[index]: index for index in range(2, sizes["alphabet_rows"])}
        (tmp_path / "data.pkl").write_bytes(pickle.dumps({"word_dict": word_dict, "char_dict": char_dict}))
        command += [f"--vocabulary={tmp_path / 'data.pkl'}", "--config.model.heads=4"]
    else:
        words = [f"w{index}" for index in range(inputs["word_lengths"][0])]
        rows = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, inputs["words"][0], strict=False))
        (tmp_path / "vectors.txt").write_text("".join(rows))
        command += [f"--config.data.words={tmp_path / 'vectors.txt'}"]
    assert cli(*command, "--config.model.width=32").refused("the checkpoint's is 16")
    assert (finished := cli(*command)).status == 0, finished.err
    (tmp_path / "features").mkdir()
    np.save(tmp_path / "features" / "v.npy", inputs["features/0"])
    start, end = golden.expected["top_spans"][0].reshape(-1, 2)[0]
    table = f"video,start,end,sentence,duration\nv,{start},{end},{' '.join(words)},{inputs['durations'][0]}\n"
    (tmp_path / "labels.csv").write_text(table)
    data = {
        "data.dataset": "custom",
        "data.annotations": tmp_path / "labels.csv",
        "data.features": tmp_path / "features",
    }
    assert vmrjax.evaluate(tmp_path / "out", data)["test"]["mIoU"] == pytest.approx(100, abs=0.01)


@pytest.mark.parametrize("stored", ["run", "export"])
def test_what_format_1_stored_still_opens_and_gives_its_figures(stored):
    expected = json.loads((STORED / "run" / "metrics.json").read_text())["test_iid"]
    assert vmrjax.evaluate(STORED / stored)["test_iid"] == pytest.approx(expected, abs=0.4)


@pytest.mark.slow
def test_a_run_of_format_1_can_be_made_longer(tmp_path, cli):
    workdir = shutil.copytree(STORED / "run", tmp_path / "run")
    flags = (STORED / "flags.txt").read_text().split()
    assert "from step 75 to 77" in cli("train", f"--workdir={workdir}", *flags, "--config.train.steps=77").err
