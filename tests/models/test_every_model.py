import numpy as np
import pytest
from tiny import read_lines, small_config

import vmrjax

pytestmark = pytest.mark.slow

MODELS = [backbone + method for backbone in ("tcn", "cmi", "tan") for method in ("", "+dcm", "+dfm")]


@pytest.mark.parametrize(
    "model", [*MODELS, "vslnet", "vslnet+dfm", pytest.param("robust", marks=pytest.mark.optimised)]
)
def test_it_trains_on_the_real_clip_subset_and_answers_every_query(reference, tmp_path, model):
    data = reference / "data"
    overrides = {
        "data.annotations": data / "charades_cd",
        "data.features": data / "charades_clip",
        "data.words": data / "glove" / "glove.42B.300d.subset.txt",
        "data.missing": "skip",
        "train.steps": 60,
        "train.batch_size": 8,
        "train.learning_rate": 3e-3,
        "train.log_every": 1,
    }
    # Longer videos would have it compiled for three lengths.
    overrides |= {"model.max_positions": 32, "data.max_words": 32} if "vslnet" in model else {}
    overrides |= {"model.layers": 2} if "tan" in model else {}
    # It has no prior to learn first, so its loss falls only once it sees something.
    overrides |= {"model.width": 64, "train.batch_size": 32, "train.steps": 240} if model == "robust" else {}
    results = vmrjax.train(small_config(f"charades_cd:{model}", overrides), tmp_path)
    losses = [line["loss"] for line in read_lines(tmp_path / "train.jsonl")]
    assert np.mean(losses[-15:]) < np.mean(losses[:15])
    assert [found["n"] for found in results.values()] == [210, 742, 210, 210]
    for split, found in results.items():
        moments = np.array([line["moments"] for line in read_lines(tmp_path / "predictions" / f"{split}.jsonl")])
        assert moments.shape == (found["n"], 5, 3)
        assert (moments[..., 0] < moments[..., 1]).all()
