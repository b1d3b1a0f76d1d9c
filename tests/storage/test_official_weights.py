import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from tiny import ROOT

import vmrjax
from vmrjax._support.torch_files import read_torch_file
from vmrjax.storage.exports import read_model
from vmrjax.storage.official import weights as official
from vmrjax.storage.official.weights import convert_state_dict

FIXTURES = ROOT / "tests" / "fixtures"
FORMATS = ["torch_archive.pt", "torch_legacy.pt"]


def state_dict(reference, name):
    arrays = np.load(reference / "goldens" / f"{name}.npz")
    return {key.removeprefix("weights/"): arrays[key] for key in arrays if key.startswith("weights/")}


@pytest.mark.parametrize("name", FORMATS)
def test_both_of_torchs_formats_are_read_without_torch(name):
    saved, base = read_torch_file(FIXTURES / name), np.arange(12.0).reshape(3, 4)
    expected = {
        "plain": base,
        "transposed": base.T,
        "sliced": base[1:, ::2],
        "parameter": base,
        "half": base,
        "bfloat16": base,
        "scalar": 7,
    }
    assert saved["epoch"] == 3
    for key, array in expected.items():
        np.testing.assert_array_equal(saved["tensors"][key], array)


@pytest.mark.parametrize("name", FORMATS)
def test_a_whole_checkpoint_file_converts(name):
    weights = vmrjax.read_official_weights(FIXTURES / name)
    assert (weights.model, weights.sizes) == ("tan", {"width": 2, "feature_width": 3, "word_width": 5, "kernel": 3})
    assert weights.overrides == {
        "model.width": 2,
        "model.kernel": 3,
        "model.layers": 2,
        "model.proposals": "pool",
        "model.gain": 1,
    }
    kernel = weights.params["backbone"]["convolution_1"]["kernel"]
    np.testing.assert_array_equal(kernel.transpose(3, 2, 0, 1).ravel(), np.arange(36))


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_refused_wherever_it_ends(name, tmp_path):
    content = (FIXTURES / name).read_bytes()
    for length in range(0, len(content) - 1, 97):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(vmrjax.UserError, match=name):
            read_torch_file(tmp_path / name)


@pytest.mark.parametrize("archived", [False, True])
def test_no_code_runs_from_a_pickle(tmp_path, archived):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = tmp_path / "model.pkl"
    if archived:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", pickle.dumps(MakesAFolder()))
    else:
        path.write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(vmrjax.UserError, match=r"would run \w+\.mkdir"):
        vmrjax.read_official_weights(path)
    assert not (tmp_path / "made").exists()


def test_every_missing_extra_and_misshapen_tensor_is_named(reference):
    state = state_dict(reference, "tcn_dcm")
    missing = [name for name in state if name.startswith("query.lstm")]
    state = {name: array for name, array in state.items() if name not in missing}
    state |= {"TCN.surplus": np.ones(2), "featpool.conv.weight": np.ones((8, 12, 1)), "TCN.Q.bias": np.full(16, np.nan)}
    with pytest.raises(vmrjax.UserError) as error:
        convert_state_dict(state, "model.pth")
    assert {line.removeprefix("model.pth: ") for line in str(error.value).splitlines()[:-1]} == {
        *(f"{name} is missing." for name in missing),
        "TCN.surplus is extra.",
        "featpool.conv.weight has shape (8, 12, 1), not (16, 12, 1).",
        "TCN.Q.bias does not hold finite real numbers.",
    }


@pytest.mark.parametrize(
    ("name", "model", "settings"),
    [
        ("blind_tan", "blind_tan", {"kernel": 3}),
        ("tan_conv_n64", "tan", {"clips": 64, "kernel": 9, "layers": 4, "proposals": "conv"}),
        ("tan_conv_n128", "tan", {"clips": 128, "kernel": 5, "layers": 8}),
        ("vslnet_transformer", "vslnet", {"predictor": "transformer", "character_width": 6, "max_positions": 128}),
    ],
)
def test_the_model_and_its_sizes_are_read_from_the_tensors(reference, name, model, settings):
    weights = convert_state_dict(state_dict(reference, name))
    assert weights.model == model
    assert {f"model.{key}": value for key, value in settings.items()}.items() <= weights.overrides.items()


def test_a_vslnet_checkpoint_with_64_positions_imports(reference, tmp_path, monkeypatch):
    state = state_dict(reference, "vslnet_rnn")
    state |= {name: array[:64] for name, array in state.items() if "position" in name}
    sizes = convert_state_dict(state).sizes
    names = {"word_dict": range(2, sizes["words"] + 2), "char_dict": range(2, sizes["alphabet_rows"])}
    ids = {name: {chr(0x4E00 + index): index for index in indices} for name, indices in names.items()}
    (vocabulary := tmp_path / "vocabulary.json").write_text(json.dumps(ids))
    # Writing the file would need PyTorch.
    monkeypatch.setattr(official, "read_torch_file", lambda path: state)
    out = vmrjax.import_checkpoint("model.t7", tmp_path / "out", dataset="charades_sta", vocabulary=vocabulary)
    settings = read_model(out).run.settings.flat()
    assert (settings["model.max_positions"], settings["data.max_words"]) == (64, 64)


def test_another_models_weights_are_refused():
    with pytest.raises(vmrjax.UserError, match="none of its 1 entries"):
        convert_state_dict({"fc.weight": np.ones(2)})
