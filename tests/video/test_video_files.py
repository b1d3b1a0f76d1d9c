"""The right frames at the right seconds, and a named cause for every file that has none."""

import errno
import io
import os
import socket
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from tiny import ROOT
from videos import CODECS, plain, write_scenes, write_video

from vmrjax import UserError
from vmrjax.video import containers, ffmpeg_io
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import open_video
from vmrjax.video.frames import Decoder, frames_between, pictures_at, sample


def clock(seconds, start=0, **size):
    """Each picture's grey is 40 times its second."""
    return [(start + second, plain(round(40 * second), **size)) for second in seconds]


def noisy(seconds):
    random = np.random.default_rng(0)
    return [(index / 10, random.integers(256, size=(64, 64, 3), dtype=np.uint8)) for index in range(10 * seconds)]


def read(path, rate=1):
    with open_video(path) as opened:
        decoder = Decoder(opened)
        return [picture for picture, rows in sample(decoder, rate) for _ in range(rows)], decoder.seconds


def assert_shows(pictures, seconds):
    np.testing.assert_allclose([picture.mean() / 40 for picture in pictures], seconds, atol=0.06)


@pytest.mark.parametrize(
    ("suffix", "start"), [*((suffix, 0) for suffix in CODECS), (".mp4", 7), (".mkv", 7), (".ts", 7)]
)
def test_each_row_is_the_frame_in_the_middle_of_its_second(tmp_path, suffix, start):
    path = write_video(tmp_path / f"a{suffix}", clock(np.arange(20) / 4, start), rate=4)
    pictures, duration = read(path)
    assert duration == pytest.approx(5)
    assert_shows(pictures, [0.5, 1.5, 2.5, 3.5, 4.5])
    assert_shows(read(path, 0.5)[0], [1, 3])
    assert_shows(pictures_at(path, [3.3, 0, 4.99]), [3.25, 0, 4.75])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_a_variable_rate_holds_each_frame_until_the_next(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", clock([0, 0.1, 0.2, 0.4, 3.2, 3.4, 3.6, 4.4, 4.8, 4.9]))
    assert_shows(read(path)[0], [0.4, 0.4, 0.4, 3.4, 4.4])
    assert_shows(pictures_at(path, [2]), [0.4])


def test_a_missing_duration_a_single_frame_and_sound_that_outlasts_the_pictures(tmp_path):
    live = write_video(tmp_path / "live.webm", clock(np.arange(12) / 4), rate=4, live="1")
    with open_video(live) as opened:
        assert opened.container.duration is None
    assert_shows(read(live)[0], [0.5, 1.5, 2.5])
    pictures, duration = read(write_video(tmp_path / "blink.mp4", [(0, plain(80))]))
    assert_shows(pictures, [2])
    assert duration == pytest.approx(0.1)
    assert_shows(read(write_video(tmp_path / "a.mkv", clock([0, 1]), rate=1, sound=4))[0], [0, 1, 1, 1])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_video_comes_out_upright(tmp_path, turns, mirrored):
    stored = plain(0)
    stored[:16, :16] = 255
    turn = lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored)  # noqa: E731
    (found,), _ = read(write_video(tmp_path / "a.mov", [(0, stored)], prepare=turn))
    expected = np.rot90(stored, turns)
    cut_clip(tmp_path / "a.mov", 0, 0.1, tmp_path / "clip.mp4")
    for shown in (found, *pictures_at(tmp_path / "clip.mp4", [0])):
        np.testing.assert_array_equal(shown > 128, (expected[:, ::-1] if mirrored else expected) > 128)


@pytest.mark.parametrize(
    ("name", "codec", "stream", "shape"),
    [
        ("odd.webm", "libvpx", {}, (33, 47)),
        ("wide.mp4", "libx264", {"pix_fmt": "yuv444p", "sample_aspect_ratio": Fraction(2)}, (33, 94)),
        ("deep.mov", "libx264", {"pix_fmt": "yuv444p10le"}, (33, 47)),
    ],
)
def test_odd_sizes_wide_pixels_and_ten_bits(tmp_path, name, codec, stream, shape):
    def prepare(made):
        for key, value in stream.items():
            setattr(made.codec_context, key, value)

    (found,), _ = read(write_video(tmp_path / name, [(0, plain("red", 33, 47))], codec=codec, prepare=prepare))
    assert found.shape[:2] == shape
    np.testing.assert_allclose(found.mean(axis=(0, 1)), plain("red")[0, 0], atol=8)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}), ("a.mkv", {}), ("a.webm", {}), ("a.avi", {})],
)
def test_a_truncated_video_is_refused(tmp_path, name, options):
    path = write_video(tmp_path / name, noisy(8), **options)
    assert len(read(path)[0]) == 8
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=f"{name}: the video is (truncated|damaged)"):
        read(path)


def test_files_that_are_no_video(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.mp4").write_text("These are my notes.\n" * 50)
    write_video(tmp_path / "song.mp4", [], sound=1)
    causes = {"empty.mp4": "is empty", "notes.mp4": "not a video", "song.mp4": "only sound", "no.mp4": "No such file"}
    for name, cause in (causes | {"": "not a file"}).items():
        with pytest.raises(UserError, match=f"{tmp_path / name}: .*{cause}"):
            read(tmp_path / name)


@pytest.mark.parametrize("recognised", [True, False])
def test_a_playlist_opens_neither_a_file_nor_an_address(tmp_path, monkeypatch, recognised):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", clock([0, 1]))
    if not recognised:
        monkeypatch.setattr(containers, "_PLAYLISTS", ())
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        head = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n"
        texts = [f"{head}{name}\n#EXT-X-ENDLIST\n" for name in ("other.ts", address)]
        for text in (*texts, "ffconcat version 1.0\nfile other.ts\n"):
            for name in ("list.mp4", "list.m3u8"):
                (tmp_path / name).write_text(text)
                with pytest.raises(UserError, match="playlist" if recognised else "not a video"):
                    read(tmp_path / name)
        with pytest.raises(UserError, match="opens no addresses"):
            read(type(tmp_path)(address))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_limits_hold_before_anything_is_decoded(tmp_path):
    long = write_video(tmp_path / "long.mkv", [(0, plain(0)), (25 * 3600, plain(0))], rate=1)
    large = write_video(tmp_path / "large.avi", [(0, plain(0))], codec="rawvideo")
    large.write_bytes(large.read_bytes().replace(struct.pack("<II", 48, 32), struct.pack("<II", 12_000, 9_000)))
    for path, cause in ((long, "25.0 hours are over the limit of 24"), (large, "over the limit")):
        with pytest.raises(UserError, match=cause), open_video(path):
            pass


def test_a_clip_starts_on_its_frame_and_keeps_the_sound(tmp_path):
    path = write_video(tmp_path / "a.mp4", clock(np.arange(24) / 4), rate=4, sound=6)
    cut_clip(path, 2.25, 4.25, tmp_path / "clip.mp4")
    pictures, duration = read(tmp_path / "clip.mp4", rate=4)
    assert_shows(pictures[:8], 2.25 + np.arange(8) / 4)
    assert duration == pytest.approx(2, abs=0.2)
    with av.open(tmp_path / "clip.mp4") as clip:
        assert np.concatenate([frame.to_ndarray() for frame in clip.decode(audio=0)], axis=1).std() > 0.3


def test_a_title_that_is_not_utf8_does_not_matter(tmp_path):
    def name_it(stream):
        stream.metadata["title"] = "cafX"

    path = write_scenes(tmp_path / "a.mkv", [("red", 2)], prepare=name_it)
    assert b"cafX" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\xe9"))
    with open_video(path) as opened:
        assert opened.likely_seconds == 2


def recording(path, seconds, start=0, pitch=0, codec="libx264", size=(32, 48), sound_at=None, **options):
    """Those seconds of `clock`, from `start` on, interleaved with a tone. `sound_at` moves the tone's timestamps."""
    with av.open(path, "w", options=options) as container:
        pictures = container.add_stream(codec, 25, {"g": "25"} if codec.startswith("lib") else {"qmax": "2"})
        pictures.height, pictures.width = size
        sound = container.add_stream("mp2", 48_000, layout="mono") if pitch else None
        for index in range(25 * len(seconds)):
            frame = av.VideoFrame.from_ndarray(plain(40 * seconds[index // 25], *size), "rgb24")
            frame.pts = round(25 * start) + index
            container.mux(pictures.encode(frame))
            if sound:
                wave = 9000 * np.sin(2 * np.pi * pitch * (1920 * index + np.arange(1920)) / 48_000)
                tone = av.AudioFrame.from_ndarray(wave.astype(np.int16)[None], "s16", "mono")
                tone.rate, tone.pts = 48_000, 1920 * frame.pts
                for packet in sound.encode(tone):
                    packet.pts = packet.dts = packet.pts + 48_000 * (sound_at(index / 25) if sound_at else 0)
                    container.mux(packet)
        container.mux(pictures.encode())
    return path


def cat(*paths):
    joined = paths[0].with_stem("joined")
    joined.write_bytes(b"".join(path.read_bytes() for path in paths))
    return joined


def pitches(path):
    """Of the middle of each second. Silence is 0."""
    with av.open(path) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    pieces = [samples[middle - 6000 : middle + 6000] for middle in range(24_000, len(samples) - 6000, 48_000)]
    return [4 * abs(np.fft.rfft(piece)).argmax() if piece.std() > 0.01 else 0 for piece in pieces]


WRAP = 2**33 // 90_000


@pytest.mark.parametrize(
    ("suffix", "first", "second"),
    [
        (".ts", {}, {}),
        (".ts", {}, {"start": 600}),
        (".ts", {}, {"start": 25 * 3600}),
        (".ts", {"start": 600}, {}),
        (".ts", {"start": WRAP - 1}, {}),
        (".ts", {}, {"size": (64, 96)}),
        (".ts", {"pitch": 0}, {}),
        (".m2ts", {"codec": "mpeg2video"}, {"codec": "mpeg2video"}),
        (".mpg", {"codec": "mpeg1video"}, {"codec": "mpeg1video", "start": 600}),
        (".vob", {"codec": "mpeg2video"}, {"codec": "mpeg2video"}),
    ],
)
def test_joined_recordings_are_one_video(tmp_path, suffix, first, second):
    first = {"pitch": 440} | first
    path = cat(
        recording(tmp_path / f"a{suffix}", [0, 1, 2], **first),
        recording(tmp_path / f"b{suffix}", [3, 4, 5], pitch=880, **second),
    )
    pictures, duration = read(path)
    assert_shows(pictures, range(6))
    assert duration == pytest.approx(6, abs=0.1)
    with open_video(path) as opened:
        assert opened.likely_seconds == pytest.approx(6, abs=0.1)
    assert_shows(pictures_at(path, [5.5, 0.5, 3.2, 2.8]), [5, 0, 3, 2])
    np.testing.assert_allclose(np.diff([at for at, _ in frames_between(path, 2.5, 3.5, "gray")][1:]), 0.04, atol=1e-3)
    for start, sounds in ((2, [first["pitch"], 880]), (4, [880, 880])):
        cut_clip(path, start, start + 2, tmp_path / "clip.mp4")
        assert_shows(read(tmp_path / "clip.mp4")[0], [start, start + 1])
        assert pitches(tmp_path / "clip.mp4") == sounds


def test_fragments_of_an_mp4_may_be_sent_twice_but_not_be_another_recordings(tmp_path):
    first, second = (
        recording(tmp_path / f"{start}.mp4", range(start, start + 3), movflags="frag_keyframe+empty_moov+dash")
        for start in (0, 3)
    )
    for path, source in ((second, second), (again := tmp_path / "again.mp4", first)):
        path.write_bytes(source.read_bytes()[source.read_bytes().index(b"moof") - 4 :])
    assert_shows(read(cat(first, again))[0], range(3))
    with pytest.raises(UserError, match="several recordings"):
        read(cat(first, second))


def test_sound_that_jumps_alone_runs_on(tmp_path):
    path = recording(tmp_path / "a.ts", range(4), pitch=440, sound_at=lambda second: 600 if second > 2 else 0)
    assert_shows(read(path)[0], range(4))
    cut_clip(path, 1, 4, tmp_path / "clip.mp4")
    assert pitches(tmp_path / "clip.mp4") == [440] * 3


@pytest.mark.parametrize(
    ("suffix", "both", "second"),
    [
        (".ts", {}, {"mpegts_start_pid": "768"}),
        (".ts", {}, {"mpegts_start_pid": "768", "mpegts_pmt_start_pid": "4352", "mpegts_service_id": "7"}),
        (".ts", {}, {"codec": "mpeg2video"}),
        (".mp4", {}, {}),
        (".mp4", {"movflags": "frag_keyframe+empty_moov"}, {}),
        (".mkv", {}, {}),
        (".webm", {"codec": "libvpx", "live": "1"}, {}),
        (".ogv", {"codec": "libvpx"}, {}),
        (".flv", {"codec": "flv"}, {}),
        (".wmv", {"codec": "wmv2"}, {}),
        (".mxf", {"codec": "mpeg2video"}, {}),
    ],
)
def test_joined_recordings_that_cannot_be_read_whole_are_refused(tmp_path, suffix, both, second):
    parts = (
        recording(tmp_path / f"a{suffix}", [0, 1, 2], **both),
        recording(tmp_path / f"b{suffix}", [3, 4, 5], **both, **second),
    )
    assert_shows([*read(parts[0])[0], *read(parts[1])[0]], range(6))
    with pytest.raises(UserError, match=f"joined{suffix}: the file holds several recordings"):
        read(cat(*parts))


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mkv", {}), ("a.webm", {"live": "1"}), ("a.flv", {})])
def test_a_still_stretch_is_no_jump_and_its_clips_last_as_long_as_their_moments(tmp_path, name, options):
    timed = [(second, plain(40 * grey)) for second, grey in [(0, 0), (0.1, 0), (2, 1), (30, 2), (30.1, 3), (33, 4)]]
    path = write_video(tmp_path / name, timed, codec="flv" if name == "a.flv" else None, **options)
    greys = [0] * 2 + [1] * 28 + [3] * 3
    assert_shows(read(path)[0], greys)
    with open_video(path) as opened:
        assert opened.joined_seconds is None
    for start, end in ((0, 5), (10, 20), (25, 32), (2, 30)):
        cut_clip(path, start, end, tmp_path / "clip.mp4")
        assert_shows(read(tmp_path / "clip.mp4")[0], greys[start:end])
        with av.open(tmp_path / "clip.mp4") as clip:
            assert clip.duration / 1e6 == pytest.approx(end - start, abs=0.01)


def test_the_clip_of_a_screen_recording_has_its_full_length(tmp_path):
    cut_clip(ROOT / "tests" / "cases" / "screen_recording.mp4", 20, 65, tmp_path / "clip.mp4")
    with av.open(tmp_path / "clip.mp4") as clip:
        assert clip.duration / 1e6 == pytest.approx(45, abs=0.01)


def test_a_gif_holds_each_picture_for_its_own_delay(tmp_path):
    first, *others = (Image.fromarray(plain(40 * grey)) for grey in range(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=[2000, 1000, 3000], loop=0)
    pictures, duration = read(tmp_path / "a.gif")
    assert_shows(pictures, [0, 0, 1, 2, 2, 2])
    assert duration == pytest.approx(6)
    assert_shows(pictures_at(tmp_path / "a.gif", [2.5, 5]), [1, 2])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_failed_read_is_not_called_damage(tmp_path, monkeypatch, suffix):
    path = write_video(tmp_path / f"a{suffix}", noisy(8))
    reads, failing = 0, 0

    class Unreliable(io.BufferedReader):
        def read(self, size):
            nonlocal reads
            reads += 1
            if reads == failing:
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return super().read(size)

    monkeypatch.setattr(Path, "open", lambda path, mode: Unreliable(io.FileIO(path)))
    assert len(read(path)[0]) == 8
    for failing in range(1, reads + 1):  # noqa: B007
        reads = 0
        containers._joined_seconds.cache_clear()
        with pytest.raises(UserError, match=f"a{suffix}: cannot read the video: Stale"):
            read(path)


@pytest.mark.parametrize("damaged", [b"stsz", b"mdat"])
def test_damage_and_a_lack_of_memory_are_told_apart(tmp_path, monkeypatch, damaged):
    path = write_video(tmp_path / "a.mp4", noisy(3))
    content = bytearray(path.read_bytes())
    start = content.index(damaged) + 12
    # FFmpeg reports the first, a count of frames, as a lack of memory, and the second as invalid data.
    garbage = struct.pack(">I", 0x7FF_FFFF) if damaged == b"stsz" else b"\xff" * (len(content) * 3 // 4)
    content[start : start + len(garbage)] = garbage
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"a.mp4: .*damaged"):
        read(path)
    monkeypatch.setattr(ffmpeg_io, "_LARGEST_ALLOCATION", 1 << 60)
    with pytest.raises(MemoryError):
        read(path)


@pytest.mark.parametrize("suffix", CODECS)
def test_whatever_is_wrong_with_a_file_is_a_message_that_names_it(tmp_path, suffix):
    whole, random = (
        write_video(tmp_path / f"a{suffix}", clock([0, 1, 2]), rate=1).read_bytes(),
        np.random.default_rng(0),
    )
    messages = []
    for index in range(40):
        content = np.frombuffer(whole, np.uint8)[: random.integers(1, len(whole)) if index % 4 == 0 else None].copy()
        content[random.integers(len(content), size=20)] = random.choice([0, 127, 255], 20)
        path = tmp_path / f"{index}{suffix}"
        path.write_bytes(content.tobytes())
        try:
            assert read(path)[0]
        except UserError as error:
            messages.append((path, str(error)))
    assert messages
    assert all(message.startswith(f"{path}: ") for path, message in messages)
