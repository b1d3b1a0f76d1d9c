import json

import pytest

import vmrjax
from vmrjax.config.loading import build_model
from vmrjax.config.presets import dataset_presets
from vmrjax.config.settings import Settings
from vmrjax.models.base.registry import summaries


@pytest.mark.parametrize("dataset", dataset_presets())
@pytest.mark.parametrize("backbone", summaries("backbone"))
def test_every_preset_builds(dataset, backbone):
    config = vmrjax.load_config(f"{dataset}:{backbone}")
    assert build_model(Settings.of(config)) is not None


def test_presets_carry_the_authors_settings():
    dcm, tan, vslnet = (vmrjax.load_config(f"charades_sta:{model}") for model in ("tcn+dcm", "tan", "vslnet"))
    assert (dcm.model.width, dcm.model.clips, dcm.model.nms, dcm.data.insert_seconds) == (512, 16, 0.45, (10, 15))
    assert (dcm.train.epochs, dcm.train.batch_size, dcm.train.learning_rate) == (25, 32, 1e-4)
    assert (dcm.dcm.reconstruction_weight, dcm.dcm.dependence_weight, dcm.dcm.heads) == (1, 1e-3, 4)
    assert (tan.model.kernel, tan.model.layers, tan.train.epochs) == (5, 8, 100)
    assert (vslnet.model.width, vslnet.train.batch_size, vslnet.data.words) == (128, 16, "glove.840B")


def test_overrides_take_text_or_values_and_leave_the_preset_alone():
    changed = {"train.steps": "7", "train.learning_rate": 1, "dcm.disentangle": "False", "data.insert_seconds": "5,7.5"}
    config = vmrjax.load_config(
        "toy:tcn+dcm", changed | {"train.select_by": "mIoU R@1,IoU=0.7", "evaluation.ranks": "3"}
    )
    assert (config.train.steps, config.train.learning_rate, config.dcm.disentangle) == (7, 1.0, False)
    assert (config.data.insert_seconds, config.evaluation.ranks) == ((5, 7.5), (3,))
    assert config.train.select_by == ("mIoU", "R@1,IoU=0.7")
    assert vmrjax.load_config("toy:tcn+dcm").train.steps is None


def test_a_users_own_config_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import vmrjax\n"
        "def get_config(model='cmi'):\n"
        "    config = vmrjax.load_config(f'toy:{model}')\n"
        "    config.model.width = 12\n"
        "    return config\n"
    )
    assert vmrjax.load_config(path).model.width == 12
    assert vmrjax.load_config(f"{path}:tan+dfm", {"seed": 3}).model.methods == ("dfm",)
    path.write_text(path.read_text().replace("width", "widht"))
    with pytest.raises(vmrjax.UserError, match=r"(?s)mine.py, line 4: .*width"):
        vmrjax.load_config(path)


def test_list_shows_the_presets_and_their_settings(cli):
    listing = cli("list").out
    assert all(name in listing for name in ("charades_cd", "vslnet", "kde_prior", "dfm"))
    assert "--config.dfm.alpha=8.0" in cli("list", "--config=charades_cd:tan+dfm").out
    assert set(json.loads(cli("list", "--json").out)["methods"]) >= {"dcm", "dfm"}
