"""The colours, lines and sound of frames and clips, against FFmpeg's own program."""

import subprocess
from fractions import Fraction

import av
import numpy as np
import opentimelineio as otio
import pytest
from processes import program
from tiny import ROOT
from videos import match_in

from vmrjax import UserError
from vmrjax.video import write_clips
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import open_video
from vmrjax.video.frames import frames_between, is_corrected, pictures_at
from vmrjax.video.timelines import Cut, as_otio

CASES = ROOT / "tests" / "cases" / "videos"
GREEN = (32, 192, 64)
BT709, BT601 = 1, 6


def ffmpeg(*arguments, out=None):
    """Each argument is split at its spaces, unless it is a path."""
    words = [word for one in arguments for word in (one.split() if isinstance(one, str) else [one])]
    finished = subprocess.run([program("ffmpeg"), "-v", "error", *words, out or "-"], check=True, capture_output=True)
    return out or finished.stdout


def green(path, size, filters, options=""):
    source = f"-f lavfi -i color=0x20c040:s={size}:r=5:d=0.4,format=rgb24"
    return ffmpeg(source, "-vf", filters, "-preset ultrafast -qp 0", options, out=path)


def shown_by_ffmpeg(path, filters="null"):
    exactly = "scale=flags=accurate_rnd+full_chroma_int,format=rgb24,crop=1:1"
    return list(ffmpeg("-i", path, f"-vf {filters},{exactly} -frames 1 -f rawvideo"))


def tags(path):
    with av.open(path) as container:
        stated = container.streams.video[0].codec_context
        return stated.colorspace, stated.color_range, stated.color_primaries, stated.color_trc


def middle(path, second=0, shortest_side=None):
    (picture,) = pictures_at(path, [second], shortest_side)
    return picture[len(picture) // 2, picture.shape[1] // 2].astype(int)


# The second was made from the same green, but its Y, Cb and Cr of 142, 87 and 63 stand for a slightly darker one.
@pytest.mark.parametrize(
    ("name", "second", "colour", "slack"),
    [("hd_bt709.mp4", 3, (32, 191, 64), 3), ("hd_untagged.mp4", 0, (30, 190, 60), 1)],
)
def test_hd_is_bt709_whether_it_says_so_or_not(tmp_path, name, second, colour, slack):
    cut_clip(CASES / name, second, second + 0.4, clip := tmp_path / "clip.mp4")
    cut_clip(CASES / name, second, second + 0.4, preview := tmp_path / "preview.mp4", is_preview=True)
    for shown in (
        middle(CASES / name, second),
        middle(CASES / name, second, 90),
        *map(shown_by_ffmpeg, (clip, preview)),
    ):
        np.testing.assert_allclose(shown, colour, atol=slack)
    assert tags(clip) == tags(preview) == (BT709, 1, 1, 1)
    assert is_corrected(CASES / name) == (name == "hd_untagged.mp4")


@pytest.mark.parametrize(
    ("size", "filters", "options", "expected"),
    [
        ("480x854", "format=yuv420p", "", (BT601, 1, 1, 1)),
        ("64x48", "format=yuv420p", "-colorspace bt470bg -color_primaries bt470bg -color_trc 6", (BT601, 1, 5, 6)),
        ("1280x720", "format=yuv420p", "-colorspace smpte170m", (BT601, 1, 1, 1)),
        ("64x48", "scale=out_color_matrix=bt709,format=yuvj420p", "-colorspace bt709", (BT709, 1, 1, 1)),
        (
            "64x48",
            "scale=out_color_matrix=bt709,format=yuv422p10",
            "-colorspace bt709 -color_trc 13",
            (BT709, 1, 1, 13),
        ),
        ("1280x720", "null", "-c:v png", (BT709, 1, 1, 1)),
    ],
)
def test_ordinary_video_is_read_as_ffmpeg_reads_it_and_its_clips_state_their_colours(
    tmp_path, size, filters, options, expected
):
    path = green(tmp_path / "a.mov", size, filters, options)
    with av.open(path) as container:
        plainly = next(container.decode(video=0)).to_ndarray(format="rgb24")
    np.testing.assert_array_equal(pictures_at(path, [0])[0], plainly)
    assert not is_corrected(path)
    cut_clip(path, 0, 0.4, tmp_path / "clip.mp4")
    np.testing.assert_allclose(shown_by_ffmpeg(tmp_path / "clip.mp4"), GREEN, atol=3)
    assert tags(tmp_path / "clip.mp4") == expected


def test_untagged_hd_that_needs_no_conversion_is_tagged_too(tmp_path):
    path = green(tmp_path / "a.mkv", "1280x720", "scale=out_color_matrix=bt709,format=yuv420p", "-color_range tv")
    cut_clip(path, 0, 0.4, tmp_path / "clip.mp4")
    np.testing.assert_allclose(shown_by_ffmpeg(tmp_path / "clip.mp4"), GREEN, atol=3)
    assert tags(tmp_path / "clip.mp4") == (BT709, 1, 1, 1)


@pytest.mark.parametrize("suffix", [".mov", ".mkv", ".ts"])
def test_a_clip_has_whole_frames_and_begins_on_the_one_that_a_timeline_names(tmp_path, suffix):
    counting = "-f lavfi -i color=s=32x32:r=24000/1001:d=2,geq=lum=16+4*N:cb=128:cr=128 -f lavfi -i sine=d=2"
    path = ffmpeg(counting, "-c:v libx264 -qp 0 -c:a aac", out=tmp_path / f"a{suffix}")
    cut_clip(path, 0.5, 1.5, tmp_path / "clip.mp4")
    with av.open(tmp_path / "clip.mp4") as clip:
        assert clip.streams.video[0].average_rate == Fraction(24000, 1001)
        assert [round((bytes(frame.planes[0])[0] - 16) / 4) for frame in clip.decode(video=0)] == [*range(12, 36)]
    (cut,) = otio.adapters.read_from_string(as_otio("", [Cut("", match_in(path, 0, 2), 0.5, 1.5)]).decode()).tracks[0]
    assert (cut.source_range.start_time.value, cut.duration().value) == (12, 24)


def test_hdr_is_as_saturated_as_ffmpegs_tone_mapping_makes_it(tmp_path):
    path = CASES / "hdr_pq.mp4"
    mapping = "zscale=t=linear,format=gbrpf32le,zscale=p=bt709,tonemap=hable:desat=0,zscale=t=bt709,format=gbrp"
    expected = np.array(shown_by_ffmpeg(path, mapping))
    cut_clip(path, 0, 0.2, tmp_path / "clip.mp4")
    for shown in (middle(path), middle(path, 0, 45), np.array(shown_by_ffmpeg(tmp_path / "clip.mp4"))):
        np.testing.assert_allclose(shown / shown.max(), expected / expected.max(), atol=0.03)
    assert tags(tmp_path / "clip.mp4") == (BT709, 1, 1, 1)
    assert is_corrected(path)


@pytest.mark.parametrize(
    ("transfer", "primaries"),
    [("smpte2084", "bt2020"), ("arib-std-b67", "bt2020"), ("bt709", "bt2020"), ("bt709", "smpte432")],
)
def test_an_ordinary_colour_comes_back_from_hdr_and_from_a_wide_gamut(tmp_path, transfer, primaries):
    # Grey, since zimg applies HLG's system gamma to each channel, and the standard to the luminance.
    colour = (150, 150, 150) if transfer == "arib-std-b67" else (60, 170, 90)
    source = f"-f lavfi -i color=0x{bytes(colour).hex()}:s=64x48:d=0.1,format=rgb24,format=gbrp"
    widened = f"zscale=tin=bt709:pin=bt709:t={transfer}:p={primaries}:m=bt2020nc:r=tv:npl=203,format=yuv420p10"
    stated = f"-colorspace bt2020nc -color_trc {transfer} -color_primaries {primaries}"
    path = ffmpeg(source, "-vf", widened, "-qp 0", stated, out=tmp_path / "a.mov")
    np.testing.assert_allclose(middle(path), colour, atol=3)


def test_highlights_of_hdr_stay_apart(tmp_path):
    ramp = "-f lavfi -i color=s=256x16:d=0.04,format=yuv420p10,geq=lum=64+876*X/255:cb=512:cr=512"
    (picture,) = pictures_at(ffmpeg(ramp, "-qp 0 -color_trc arib-std-b67", out=tmp_path / "a.mov"), [0])
    greys = picture[8, ::15, 1].astype(int)
    assert (greys[0], greys[-1]) == (0, 255)
    assert (np.diff(greys) > 0).all()


def combing(path):
    with av.open(path) as container:
        return [combing_of(frame.to_ndarray(format="gray")) for frame in container.decode(video=0)]


def combing_of(grey):
    """How much more a line differs from the next than from the one after."""
    grey = grey.astype(int)
    return abs(grey[1:] - grey[:-1]).mean() / abs(grey[2:] - grey[:-2]).mean()


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_interlaced_footage_is_deinterlaced_and_keeps_its_times(tmp_path, order):
    moving = "-f lavfi -i color=s=128x64:r=50:d=0.8,geq=lum=if(lt(abs(X-10-2*N)\\,8)\\,235\\,16+2*Y):cb=128:cr=128"
    coding = f"-vf interlace=scan={order}:lowpass=0 -flags +ildct+ilme -top {int(order == 'tff')} -c:v mpeg2video -q 2"
    path = ffmpeg(moving, coding, out=tmp_path / "a.ts")
    assert min(combing(path)) > 1
    assert is_corrected(path)
    timed = [(second, frame.to_ndarray()) for second, frame in frames_between(path, 0, 0.8, "gray")]
    np.testing.assert_allclose([second for second, _ in timed], np.arange(20) / 25, atol=1e-3)
    bars = [np.flatnonzero(grey[30:32].min(axis=0) > 200).mean() for _, grey in timed]
    np.testing.assert_allclose(bars, 10 + 4 * np.arange(20), atol=1)
    cut_clip(path, 0.2, 0.6, tmp_path / "clip.mp4")
    assert max(*combing(tmp_path / "clip.mp4"), *(combing_of(grey) for _, grey in timed)) < 0.75


def test_ffmpeg_finds_no_interlacing_in_a_camcorders_clip(tmp_path):
    cut_clip(CASES / "interlaced.MTS", 2, 5, tmp_path / "clip.mp4")
    found = ffmpeg(
        "-i", tmp_path / "clip.mp4", "-vf idet,metadata=print:lavfi.idet.multiple.current_frame:file=- -f null"
    )
    assert (found.count(b"frame="), found.count(b"=tff") + found.count(b"=bff")) == (75, 0)


def test_a_second_video_track_is_named_and_the_advice_works(tmp_path, tiny_encoder, cli):
    for _ in ("encoded", "cached"):
        said = cli("predict", f"--video={CASES / 'two_lenses.insv'}", f"--encoder={tiny_encoder}", "--query=red").err
        assert "only one of its 2 video tracks is searched, and track 1 is left out" in said
    advice = said.partition("-i VIDEO")[2].partition("other.mkv")[0].replace("'", "")
    other = ffmpeg("-i", CASES / "two_lenses.insv", advice, out=tmp_path / "other.mkv")
    assert middle(other, 3).argmax() == 0


def tracks(path):
    """Each has its language, whether it is the default, and the pitch of each channel. Silence is 0."""
    found = []
    with av.open(path) as container:
        streams = [
            (one.index, one.language, bool(one.disposition.value & 1), one.channels) for one in container.streams.audio
        ]
    for index, language, is_default, channels in streams:
        samples = np.frombuffer(ffmpeg("-i", path, f"-map 0:{index} -f f32le"), "f").reshape(-1, channels)[:4800].T
        pitches = [10 * abs(np.fft.rfft(one)).argmax() if one.std() > 0.01 else 0 for one in samples]
        found.append((language, is_default, pitches))
    return found


def test_a_clip_keeps_every_track_with_the_default_first(tmp_path):
    cut_clip(CASES / "audio_tracks.mkv", 2, 3, tmp_path / "clip.mp4")
    assert [track[1:] for track in tracks(tmp_path / "clip.mp4")] == [(True, [440]), (False, [0])]
    cut_clip(CASES / "audio_tracks.mkv", 2, 3, tmp_path / "preview.mp4", is_preview=True)
    assert [track[1:] for track in tracks(tmp_path / "preview.mp4")] == [(True, [440, 440])]


def test_surround_keeps_its_channels_and_a_recorders_microphones_become_tracks(tmp_path):
    pitches = [300, 400, 500, 60, 700, 800]
    tones = "|".join(f"sin({pitch}*2*PI*t)/4" for pitch in pitches)
    sources = f"-f lavfi -i color=s=32x32:d=0.5 -f lavfi -i aevalsrc={tones}:s=48000:d=0.5:c=5.1(side)"
    codecs = (
        "-map 0 -map 1 -map 1 -c:a:0 ac3 -c:a:1 pcm_s24le -metadata:s:a:0 language=ger -metadata:s:a:1 language=eng"
    )
    cut_clip(ffmpeg(sources, codecs, out=tmp_path / "a.mkv"), 0.1, 0.4, tmp_path / "clip.mp4")
    assert tracks(tmp_path / "clip.mp4") == [("ger", True, pitches), *(("eng", False, [pitch]) for pitch in pitches)]


@pytest.mark.parametrize("suffix", [".mp3", ".flac", ".opus", ".m4a", ".wav"])
def test_a_clip_of_sound_alone_starts_on_its_sample_and_has_its_handles(tmp_path, suffix):
    path = ffmpeg("-f lavfi -i aevalsrc=gte(t\\,3)*sin(880*PI*t)/2:s=44100:d=4", out=tmp_path / f"talk{suffix}")
    with pytest.raises(UserError, match="only sound"), open_video(path):
        pass
    write_clips(tmp_path / "clips", [match_in(path, 2.75, 3.25)], handles=0.25)
    samples = np.frombuffer(ffmpeg("-i", tmp_path / "clips" / "1_talk_2.5-3.5s.m4a", "-f f32le"), "f")
    assert np.flatnonzero(abs(samples) > 0.25)[0] / 48_000 == pytest.approx(0.5, abs=0.001)
    assert len(samples) / 48_000 == pytest.approx(1, abs=1024 / 48_000)
