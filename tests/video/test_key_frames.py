"""The quicker way to index: key frames, 8-bit products, and an accelerator's shared batches."""

import json
import os
import sys

import numpy as np
import pytest
from PIL import Image
from processes import run
from tiny import ROOT
from videos import COLOURS, plain, write_clip, write_scenes, write_video

import vmrjax
from benchmarks import screens
from vmrjax.data.features.records import Origin
from vmrjax.ops.resampling import unit_rows
from vmrjax.video.containers import open_video
from vmrjax.video.encoders import batching
from vmrjax.video.encoders import encoder as encoder_module
from vmrjax.video.encoders.encoder import Encoder
from vmrjax.video.encoders.key_frames import Rule, Sampled, described, filled, stretches
from vmrjax.video.frames import Decoder, sample


def drifting(colour, count):
    """A shot in which a bar moves."""
    return [
        np.where(np.arange(48)[:, None] // 4 == at % 12, 255, plain(colour)).astype(np.uint8) for at in range(count)
    ]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))


def grouped(pictures, rate=1):
    return list(stretches(described(Sampled(picture, picture, 1) for picture in pictures), Rule().at(rate)))


def rows_of(video, shown):
    """Returns how many frames are encoded, and the rows if a frame's vector is the number of what it shows."""
    with open_video(video) as opened:
        sampled = [
            Sampled(picture, np.asarray(Image.fromarray(picture).resize((32, 32))), rows)
            for picture, rows in sample(Decoder(opened, shortest_side=448), 1)
        ]
    groups = list(stretches(described(sampled), Rule()))
    rows = np.concatenate(list(filled((group, np.array([shown[group.key_row]], float)) for group in groups)))
    return sum(group.needs_encoding for group in groups), rows[:, 0].tolist()


def test_every_slide_is_encoded_once_and_no_row_mixes_two():
    shown = [second // 12 for second in range(60)]
    assert rows_of(ROOT / "tests" / "cases" / "slides.mp4", shown) == (5, shown)


@pytest.mark.parametrize(
    ("scene", "most"),
    list(zip(screens.SCENES, (12, 7, 7, 4, 2, 2), strict=True)),
    ids=lambda one: getattr(one, "__name__", ""),
)
def test_what_lasts_is_encoded_and_noise_is_not(scene, most, tmp_path):
    video, shown = screens.write(scene, tmp_path)
    encoded, rows = rows_of(video, shown)
    assert rows == shown
    assert encoded <= most


def test_every_shot_gets_a_key_frame_and_no_row_mixes_two_shots():
    shots = [("red", 7), ("blue", 1), ("green", 9)]
    groups = grouped(picture for shot in shots for picture in drifting(*shot))
    assert [sum(group.rows) for group in groups] == [3, 3, 1, 1, 3, 3, 3]
    rows = np.concatenate(list(filled((group, np.median(group.key_frame, axis=(0, 1))) for group in groups)))
    np.testing.assert_allclose(rows, [COLOURS[colour] for colour, count in shots for _ in range(count)], atol=15)


def test_rows_between_key_frames_move_from_one_to_the_next():
    groups = grouped(plain((value,) * 3) for value in range(70, 124, 6))
    rows = np.concatenate(list(filled((group, group.key_frame[0, 0, :1] / 1) for group in groups)))[:, 0]
    assert (len(groups), rows[1::3].tolist(), (np.diff(rows[1:-1]) > 0).all()) == (3, [76, 94, 112], True)


def test_what_hardly_changes_is_encoded_once_and_never_all_held():
    groups = grouped(plain((100 + at % 2,) * 3) for at in range(90))
    assert [(len(group.rows), group.needs_encoding) for group in groups] == [(30, True), (30, False), (30, False)]


def test_a_slow_change_adds_up():
    assert [len(group.rows) for group in grouped(plain((70 + at,) * 3) for at in range(21))] == [7] * 3


def test_a_slide_of_one_row_is_seen_between_others_and_at_a_low_rate():
    slides = drifting("red", 6)
    assert [group.key_row for group in grouped(slides[at] for at in (0, 0, 1, 2, 2))] == [0, 2, 3]
    assert (len(grouped(slides)), len(grouped(slides, rate=0.1))) == (2, 6)


def test_pictures_may_change_their_size():
    assert len(grouped([plain("red"), plain("red", 64, 20), plain("blue", 3, 3), plain("blue")])) == 2


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_eight_bit_products_stay_near_the_exact_ones_whatever_the_batch(family, tiny_encoder, tmp_path):
    encoder = Encoder(str(tiny_encoder if family == "siglip" else write_clip(tmp_path / "clip")))
    pictures = list(np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8))
    exact, quick = (unit_rows(encoder.encode_pictures(pictures, is_exact)) for is_exact in (True, False))
    assert 0 < np.abs(exact - quick).max() < 0.05 * np.abs(exact - exact[::-1]).max()
    np.testing.assert_allclose(unit_rows(encoder.encode_pictures(pictures[:1], False)), quick[:1], atol=1e-3)


def test_onnx_runtimes_telemetry_is_off_before_it_is_imported():
    code = (
        "import os, sys; import vmrjax.video.encoders.quantised as own; assert 'onnxruntime' not in sys.modules; "
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'onnxruntime' "
        "and print(os.environ['ORT_DISABLE_TELEMETRY'])); own.onnx_runtime()"
    )
    assert set(run(sys.executable, "-c", code, ORT_DISABLE_TELEMETRY="0").stdout.split()) == {"1"}


def test_a_library_records_its_way_and_keeps_it(cli, tiny_encoder, tmp_path):
    def extract(out, *flags):
        return cli(
            "extract", f"--videos={tmp_path / 'videos'}", f"--out={tmp_path / out}", f"--encoder={tiny_encoder}", *flags
        )

    write_video(tmp_path / "videos" / "a.mp4", enumerate(drifting("red", 9)), rate=1)
    assert (extract("quick").status, extract("exact", "--exact").status) == (0, 0)
    quick, exact = (np.load(tmp_path / out / "a.npy") for out in ("quick", "exact"))
    assert (quick.shape, np.array_equal(quick, exact)) == (exact.shape, False)
    write_scenes(tmp_path / "videos" / "b.mp4", [("blue", 3)])
    for out in ("quick", "exact"):
        assert extract(out).status == 0
        assert json.loads((tmp_path / out / "b.vmrjax.json").read_text())["is_exact"] == (out == "exact")
    assert extract("quick", "--exact").refused("key frames", "leave out --encoder, --rate and --exact")


def test_frames_that_nothing_builds_on_are_passed_over_without_moving_a_row(tiny_encoder, tmp_path):
    video = write_scenes(tmp_path / "a.mp4", [("red", 2), ("blue", 1), ("green", 2)], rate=30)
    exact, quick = (vmrjax.load(encoder=str(tiny_encoder), exact=way).encode_video(video) for way in (True, False))
    assert quick.duration == exact.duration
    np.testing.assert_allclose(quick.directions, exact.directions, atol=0.03)


def test_an_accelerators_batches_hold_several_videos(tiny_encoder, tmp_path, monkeypatch):
    for number, colour in enumerate(COLOURS):
        write_video(tmp_path / "videos" / f"{number}.mp4", enumerate(drifting(colour, 3)), rate=1)
    (tmp_path / "videos" / "broken.mp4").write_text("no video")
    vmrjax.extract(tmp_path / "videos", tmp_path / "alone", encoder=str(tiny_encoder), exact=True)
    sizes, original = [], Encoder.encode_pictures
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "other"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(batching, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(encoder_module, "_BATCH_ON_CPU", 6)
    monkeypatch.setattr(Encoder, "is_on_accelerator", True)
    monkeypatch.setattr(
        Encoder,
        "encode_pictures",
        lambda self, given, **more: sizes.append(len(given)) or original(self, given, **more),
    )
    done = vmrjax.extract(tmp_path / "videos", tmp_path / "together", encoder=str(tiny_encoder), exact=True)
    assert (sizes, list(done.failed)) == ([6, 6], ["broken.mp4"])
    for path in (tmp_path / "alone").glob("*.npy"):
        np.testing.assert_allclose(np.load(tmp_path / "together" / path.name), np.load(path), atol=2e-3)


def test_a_key_frames_jump_within_a_shot_is_no_cut():
    random, origin = np.random.default_rng(0), Origin("some", "encoder", 1.0)
    scenes = random.normal(size=(2, 64)).repeat(15, axis=0)
    rows = scenes + 0.25 * random.normal(size=(10, 64)).repeat(3, axis=0) + 0.06 * random.normal(size=(30, 64))
    exact, quick = (
        vmrjax.EncodedVideo("", 30, rows, origin._replace(is_exact=way)).cues.closes[0] for way in (True, False)
    )
    assert (np.flatnonzero(quick > 0.5).tolist(), (exact > 0.5).sum()) == ([14, 29], 10)
