"""A library's words follow their subtitles and their videos, and speech is transcribed once."""

import os
import shutil
import subprocess
import wave
from types import SimpleNamespace as Stub

import numpy as np
import pytest
from processes import program
from videos import write_scenes

import vmrjax
from benchmarks.transcribing import without_speech, write_wave
from vmrjax.data.features.listing import read_records
from vmrjax.data.features.stores import list_entries
from vmrjax.data.transcripts import SPEECH, Cue, Transcripts
from vmrjax.video.encoders import encoding
from vmrjax.video.library import read_library
from vmrjax.video.speech import keeping, voices, whisper, words
from vmrjax.video.speech.subtitles import parse_subtitles


class Folder:
    def __init__(self, root, encoder):
        self.videos, self.out, self.encoder, self.encoded, self.heard = root / "videos", root / "out", encoder, [], []
        self.videos.mkdir()

    def film(self, name, colour="red", **options):
        return write_scenes(self.videos / name, [(colour, 2)], **options)

    def sound(self, name, seconds=3):
        return write_wave(self.videos / name, [np.full(seconds * voices.RATE, 0.1)], seconds)

    def write(self, name, text):
        (self.videos / name).write_text(f"1\n00:00:00,500 --> 00:00:01,500\n{text}\n")

    def extract(self, **options):
        return vmrjax.extract(self.videos, self.out, encoder=str(self.encoder), **options)

    def said(self):
        videos = read_library(self.out).videos
        return {one.name: one.streams[SPEECH].transcript.cues[0].text for one in videos if SPEECH in one.streams}


@pytest.fixture
def folder(tmp_path, tiny_encoder, monkeypatch):
    """Its Whisper says how long the sound is, and hears nothing in one second."""
    made, original = Folder(tmp_path, tiny_encoder), encoding.encode_file

    def transcribe(self, sound, language):
        made.heard.append(seconds := round(sum(map(len, sound)) / voices.RATE))
        return ((Cue(0, 1, f"{seconds} seconds"),), language or "en") if seconds > 1 else ((), language)

    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(encoding, "encode_file", lambda path, *more: made.encoded.append(path) or original(path, *more))
    monkeypatch.setattr(whisper.Whisper, "transcribe", transcribe)
    monkeypatch.setattr(keeping, "index_speech", lambda library: None)
    return made


def test_added_changed_and_removed_subtitles_are_noticed_and_no_picture_is_encoded(folder, tmp_path):
    folder.film("talk.mp4")
    assert (folder.extract().new_words, folder.said()) == ([], {})
    shutil.rmtree(tmp_path / "home")
    for text in ("first", "other"):
        folder.write("talk.en.srt", text)
        assert (folder.extract().new_words, folder.said()) == (["talk.mp4"], {"talk.mp4": text})
    assert folder.extract().new_words == []
    (stored,) = (folder.out / ".speech").iterdir()
    stored.write_text(stored.read_text().replace("other", "wrong"))
    folder.extract()
    assert '"other"' in stored.read_text()
    (folder.videos / "talk.en.srt").unlink()
    assert (folder.extract().new_words, folder.said(), len(folder.encoded)) == (["talk.mp4"], {}, 1)


def test_damaged_subtitles_cost_neither_the_pictures_nor_the_former_words(folder, cli):
    folder.film("old.mp4", sound=2)
    folder.write("old.srt", "whole")
    folder.extract()
    folder.film("new.mp4", "blue", sound=2)
    for name in ("old.srt", "new.srt"):
        folder.write(name, "text\n\n2\n00:00:02,000 -> 00:00:03,000\nmore")
    flags = f"--videos={folder.videos}", f"--out={folder.out}", f"--encoder={folder.encoder}", "--transcribe"
    assert cli("extract", *flags).refused("old.srt, line 6", "new.srt, line 6", "1 extracted")
    assert (len(read_library(folder.out).videos), folder.said(), folder.heard) == (2, {"old.mp4": "whole"}, [])


def test_copies_share_the_subtitles_of_any(folder, tmp_path):
    shutil.copy(folder.film("a.mp4"), folder.videos / "b.mp4")
    folder.write("b.srt", "shared")
    folder.extract()
    assert (folder.extract().new_words, folder.said()) == ([], {"a.mp4": "shared"})
    # The card with the subtitles is away.
    (tmp_path / "other").mkdir()
    shutil.copy(folder.videos / "a.mp4", tmp_path / "other" / "c.mp4")
    shutil.rmtree(folder.videos)
    vmrjax.extract(tmp_path / "other", folder.out, encoder=str(folder.encoder), keep=True)
    assert list(folder.said().values()) == ["shared"]


def test_a_transcript_follows_its_video_without_the_cache(folder, tmp_path):
    def extract(**options):
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
        folder.extract(**options)
        return folder.said()

    folder.film("mute.mp4", "green")
    video = folder.film("a.mp4", sound=2)
    assert extract(transcribe=True) == {"a.mp4": "2 seconds"}
    video = video.rename(folder.videos / "b.mp4")
    assert extract() == {"b.mp4": "2 seconds"}
    away = video.rename(tmp_path / "away.mp4")
    assert (extract(), list(Transcripts(folder.out))) == ({}, [])
    folder.film("b.mp4", "blue", sound=3)
    assert extract() == {"b.mp4": "3 seconds"}
    away.replace(video)
    assert (extract(transcribe=False), folder.heard) == ({"b.mp4": "2 seconds"}, [2, 3])


def test_a_stop_loses_only_the_transcript_under_way(folder, tmp_path):
    def stop(progress):
        if (progress.stage, progress.videos_done) == ("transcribing", 1):
            raise KeyboardInterrupt

    for seconds in (2, 3):
        folder.sound(f"{seconds}.wav", seconds)
    with pytest.raises(KeyboardInterrupt):
        folder.extract(transcribe=True, progress=stop)
    assert folder.said() == {"2.wav": "2 seconds"}
    folder.extract()
    vmrjax.extract(folder.videos, tmp_path / "second", transcribe=True)
    assert folder.heard == [2, 3]
    folder.write("2.srt", "corrected")
    folder.extract(language="German")
    assert (folder.said()["2.wav"], folder.heard) == ("corrected", [2, 3, 3])


def test_sound_joins_if_it_has_words_and_never_fails_among_footage(folder, cli):
    folder.film("talk.mp4")
    for seconds, name in enumerate(("music.wav", "podcast.wav", "talk.wav", "memo.wav"), 1):
        folder.sound(name, seconds)
    (folder.videos / "broken.mp3").write_bytes(b"ID3")
    folder.write("talk.srt", "a talk")
    folder.write("podcast.vtt", "a podcast")
    done = folder.extract()
    assert (done.failed, sorted(done.without_words)) == ({}, ["broken.mp3", "memo.wav", "music.wav"])
    assert folder.said() == {"podcast.wav": "a podcast", "talk.mp4": "a talk"}
    assert {one.video: one.duration for one in read_records(folder.out)[0].values()}["podcast.wav"] == 2
    assert [entry.name for entry in list_entries(folder.out)] == ["talk"]
    (folder.videos / "podcast.vtt").unlink()
    assert folder.extract().removed == ["podcast.wav"]
    done = folder.extract(transcribe=True)
    assert (list(done.failed), done.without_words) == (["broken.mp3"], ["music.wav"])
    assert set(folder.said()) == {"memo.wav", "podcast.wav", "talk.mp4"}


def test_a_model_trains_on_a_library_with_sound(folder, tmp_path):
    folder.sound("a.wav")
    folder.write("a.srt", "words")
    for colour in ("red", "blue", "green"):
        folder.film(f"{colour}.mp4", colour)
    folder.extract()
    (labels := tmp_path / "labels.csv").write_text("video,start,end,sentence\nred,0,1,a\nblue,1,2,b\ngreen,0,2,c\n")
    data = {"data.annotations": str(labels), "data.features": str(folder.out), "data.encoder": str(folder.encoder)}
    vmrjax.train(vmrjax.load_config("custom:freq_prior", data), tmp_path / "run")
    assert vmrjax.load(tmp_path / "run").search(folder.out / "red.npy", "a")


def test_sound_alone_needs_no_encoder_and_is_refused_with_advice(folder, cli):
    folder.sound("a.wav")
    command = "extract", f"--videos={folder.videos}", f"--out={folder.out}", "--encoder=none"
    assert cli(*command).refused("a.wav", "--transcribe")
    assert cli(*command, "--language=Elvish").refused("--language=Elvish")
    assert cli(*command, "--transcribe", "--whisper=bse").refused("--whisper=bse")
    assert "1 extracted" in cli(*command, "--transcribe").out
    assert cli("predict", f"--video={folder.out / 'a.wav.npy'}", "--query=a").refused("Name that file or the library")


def test_words_are_exported_and_replace_none_of_the_users(folder, cli, tmp_path):
    folder.film("in/a.mp4", sound=2)
    folder.extract(transcribe=True)
    for source, written in ((folder.out, "in/a.en.vtt"), (folder.videos / "in" / "a.mp4", "a.en.vtt")):
        flags = ["--transcribe"] if source.is_file() else []
        command = "subtitles", f"--video={source}", f"--out={tmp_path / 'subtitles'}", "--format=vtt", *flags
        file = tmp_path / "subtitles" / written
        assert cli(*command).out == f"{file}\n"
        assert parse_subtitles(file.read_bytes(), file) == (Cue(0, 1, "2 seconds"),)
    file.write_text("corrected")
    assert cli(*command).refused("Nothing was replaced")


def test_windows_hold_every_voice_once_and_no_long_silence(monkeypatch):
    monkeypatch.setattr(voices, "get_vad_model", lambda: lambda sound: (sound.reshape(-1, 512) > 0).mean(axis=1))
    sound = np.zeros(200 * voices.RATE, np.float32)
    for start, end in ((40, 67.5), (67.8, 110), (199, 200)):
        sound[int(start * voices.RATE) : int(end * voices.RATE)] = 1
    windows = list(voices.voiced_windows(np.array_split(sound, 77)))
    again = np.zeros(len(sound) + 512)
    for window in windows:
        again[round(window.start * voices.RATE) :][: len(window.sound)] += window.sound
    np.testing.assert_array_equal(again[: len(sound)], sound)
    assert 67.5 < windows[1].start < 67.8
    assert max(len(window.sound) for window in windows) <= 30 * voices.RATE
    assert sum(len(window.sound) for window in windows) < 75 * voices.RATE


def test_the_detector_of_voices_gets_onnx_runtime_without_telemetry(monkeypatch):
    settings = []
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setattr(voices, "get_vad_model", lambda: settings.append(os.environ["ORT_DISABLE_TELEMETRY"]) or np.abs)
    assert (list(voices.voiced_windows([np.zeros(voices.RATE, np.float32)])), settings) == ([], ["1"])


def test_a_loop_is_cut_and_emphasis_is_not():
    assert whisper.without_loops([1, *[2, 3, 4] * 70, 5]) == [1, 2, 3, 4, 5]
    assert whisper.without_loops([2, 3] * 6) == [2, 3] * 6


def test_a_window_that_loops_is_decoded_again_in_halves(monkeypatch):
    def generate(states, prompts, **options):
        decoded.append(len(prompts))
        said = [[1, 2] * 110] if len(prompts) == 1 else [[1, 2], [3, *[4] * 219]]
        return [Stub(sequences_ids=[tokens], no_speech_prob=0, scores=[0]) for tokens in said]

    decoded, listener = [], whisper.Whisper(lambda: Stub(model=Stub(generate=generate)))
    tokenizer = Stub(sot_sequence=[], no_timestamps=0, eot=9, decode=str)
    monkeypatch.setattr(whisper, "voiced_windows", lambda sound: [voices.Window(5, np.ones(30 * voices.RATE))])
    monkeypatch.setattr(whisper, "get_suppressed_tokens", lambda *_: [])
    listener._tokenizer = lambda language: tokenizer
    listener._encode = lambda window, _: whisper._Encoded(window, np.zeros((1, 1), np.float32), {"en": 1})
    listener._timed = lambda one, _, tokens: [Cue(one.window.start, 40, str(tokens))]
    cues, _ = listener.transcribe([], "")
    assert ([cue.text for cue in cues], decoded) == (["[1, 2]", "[3, 4]"], [1, 2])
    assert cues[1].start == pytest.approx(20, abs=2)


def test_cues_are_short_and_break_between_words():
    said = [" It", " is", " about", " 3", ".5", " metres", ".", " Yes"]
    cues = whisper.in_cues(Cue(n / 2, (n + 1) / 2, text) for n, text in enumerate(said))
    assert cues == [(0, 2.5, " It is about 3.5"), (2.5, 3, " metres."), (3.5, 4, " Yes")]
    quoted = whisper.in_cues([Cue(0, 0.2, ' "Stop'), Cue(0.2, 0.3, '."'), Cue(0.3, 0.5, " She")])
    assert [cue.text for cue in quoted] == [' "Stop."', " She"]


@pytest.mark.slow
def test_whisper_writes_down_speech_at_its_time_and_nothing_else(tmp_path):
    sentence = "the library opens every morning and closes before dinner"
    voice = ["-f", "lavfi", "-i", f"flite=text='{sentence}':voice=slt", "-ar", "16000", tmp_path / "voice.wav"]
    subprocess.run([program("ffmpeg"), *voice], check=True, capture_output=True)
    with wave.open(str(tmp_path / "voice.wav")) as file:
        spoken = np.frombuffer(file.readframes(-1), "<i2") / 2**15
    others = list(without_speech(10).values())
    file = write_wave(tmp_path / "mixed.wav", [*others, spoken, *others], 200)
    found = words.read_video(file, None, transcribe=True).streams[SPEECH].transcript
    assert (" ".join(cue.text for cue in found.cues).lower().strip("."), found.language) == (sentence, "en")
    assert found.cues[0].start == pytest.approx(60, abs=1)
    assert found.cues[-1].end == pytest.approx(60 + len(spoken) / voices.RATE, abs=1)
