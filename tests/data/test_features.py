import os
import pickle
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
from tiny import ROOT

from vmrjax import UserError
from vmrjax.data.features.source import open_features
from vmrjax.data.features.survey import survey

ARRAYS = {"v_long": np.arange(600.0).reshape(100, 6), "short.avi": np.arange(12.0).reshape(2, 6) / 4}


def write_folder(path, save):
    path.mkdir()
    for name, array in ARRAYS.items():
        save(path / name, array)
    (path / "._v_long.npy").write_bytes(b"left by macOS")
    (path / "feature_shapes.json").write_text("{}")
    return path


def write_hdf5(path, inner=""):
    with h5py.File(path, "w") as file:
        for name, array in ARRAYS.items():
            file[name + inner] = array
    return path


def write_pickle(path, protocol=4, arrays=ARRAYS):
    path.write_bytes(pickle.dumps(arrays, protocol))
    return path


def write_split_pickles(path):
    path.mkdir()
    write_pickle(path / "activitynet_val_feat.pickle", arrays={"v_long": ARRAYS["v_long"]})
    write_pickle(
        path / "activitynet_test_feat.pickle", arrays={np.str_(k): np.asfortranarray(v) for k, v in ARRAYS.items()}
    )
    return path


LAYOUTS = {
    "npy": lambda root: write_folder(root / "f", lambda path, array: np.save(path, array[:, None, None])),
    "npz": lambda root: write_folder(root / "f", lambda path, array: np.savez_compressed(path, features=array, fps=2)),
    "flat HDF5": lambda root: write_hdf5(root / "f.h5"),
    "grouped HDF5": lambda root: write_hdf5(root / "f.hdf5", "/c3d_features"),
    **{f"pickle {n}": lambda root, n=n: write_pickle(root / "f.pkl", n) for n in (0, 2, 3, 4, 5)},
    "a pickle for each split": lambda root: write_split_pickles(root / "f"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_with_ids_written_either_way(tmp_path, layout):
    source = open_features(str(LAYOUTS[layout](tmp_path)))
    for ids, array in zip(
        (("v_long", "long", "long.mp4"), ("short.avi", "short", "v_short")), ARRAYS.values(), strict=True
    ):
        for video in ids:
            np.testing.assert_array_equal(source.read(video), array)
    assert "longer" not in source


@pytest.mark.parametrize("name", ["torch_tensor.pt", "torch_tensor_legacy.pt"])
def test_a_folder_of_torch_tensors(tmp_path, name):
    shutil.copy(ROOT / "tests" / "fixtures" / name, tmp_path / "video.pt")
    np.testing.assert_array_equal(open_features(str(tmp_path)).read("video"), np.arange(12).reshape(3, 4))


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "f4", ">f4", "f8", "g", "i2"])
@pytest.mark.parametrize("shape", [(3, 4), (3, 1, 1, 4), (1, 3, 4), (3, 4, 1, 1)])
def test_any_number_type_with_unit_axes(tmp_path, dtype, shape):
    np.save(tmp_path / "a.b.npy", np.asfortranarray(np.arange(12).reshape(shape).astype(dtype)))
    np.testing.assert_array_equal(open_features(str(tmp_path)).read("a.b"), np.arange(12).reshape(3, 4))


def test_an_exact_id_wins_and_two_files_for_one_id_must_agree(tmp_path):
    for name, value in (("v_a", 1), ("a", 2), ("b.mp4", 3), ("b.avi", 4)):
        np.save(tmp_path / f"{name}.npy", np.full((1, 1), value))
    source = open_features(str(tmp_path))
    assert [source.read(video).item() for video in ("v_a", "a", "b.mp4")] == [1, 2, 3]
    with pytest.raises(UserError, match="give different features for b"):
        source.read("b")


def test_videos_in_different_folders_never_share_features(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3)))
    source = open_features(str(tmp_path))
    assert survey(source, ["day1/a.mp4"]).rows == {"day1/a.mp4": 2}
    with pytest.raises(UserError, match=r"a\.npy would serve both day1/a\.mp4 and day2/a\.mp4"):
        survey(source, ["day1/a.mp4", "day2/a.mp4"])


def test_streams_are_normalised_trimmed_and_joined(tmp_path):
    first = write_pickle(
        tmp_path / "a.pkl", arrays={"near": np.full((5, 1), 3.0), "far": np.ones((5, 1)), "one": np.ones((5, 1))}
    )
    second = write_pickle(tmp_path / "b.pkl", arrays={"near": np.tile([3.0, 4], (7, 1)), "far": np.ones((8, 2))})
    source = open_features(f"{first},{second}")
    np.testing.assert_allclose(source.read("near"), [[1, 0.6, 0.8]] * 5)
    assert "one" not in source
    with pytest.raises(UserError, match=r"a.pkl, far and .*b.pkl, far: the streams have 5 and 8 rows"):
        source.read("far")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_is_not_held_in_memory(tmp_path, protocol):
    path = write_pickle(
        tmp_path / "f.pkl", protocol, {f"v{index}": np.full((100, 100), index, np.float32) for index in range(500)}
    )
    tracemalloc.start()
    value = open_features(str(path)).read("v321")[-1, -1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == 321
    assert peak < path.stat().st_size / 10


def test_no_code_runs_from_a_pickle(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match="runs no code"):
        open_features(str(write_pickle(tmp_path / "f.pkl", arrays={"v": MakesAFolder()})))
    assert not (tmp_path / "made").exists()


def test_nothing_outside_the_features_can_be_reached(tmp_path):
    np.save(tmp_path / "outside.npy", np.ones((3, 5)))
    source = open_features(str(LAYOUTS["npy"](tmp_path)))
    assert not any(video in source for video in ("../outside", str(tmp_path / "outside"), "..\\outside"))
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["linked"] = h5py.ExternalLink(str(write_hdf5(tmp_path / "other.h5")), "v_long")
        file.create_dataset("raw", (2, 2), "f4", external=[(str(tmp_path / "outside.npy"), 0, 16)])
    for video in ("linked", "raw"):
        with pytest.raises(UserError, match="another file"):
            open_features(str(tmp_path / "links.h5")).read(video)


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    with (tmp_path / "v.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**7)})
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("v", (10**7, 10**7), "f4", chunks=(8, 8))
    for path in (tmp_path, tmp_path / "f.h5"):
        with pytest.raises(UserError, match="over the limit"):
            open_features(str(path)).read("v")
