"""Subtitles are read as they were meant, the right ones are taken, and damage is named."""

import struct
import subprocess
from pathlib import Path

import pytest
from processes import program
from videos import write_scenes

from vmrjax import UserError
from vmrjax.data.features.records import content_of
from vmrjax.data.features.selection import Selection
from vmrjax.data.transcripts import Cue
from vmrjax.video.speech.sources import language_code
from vmrjax.video.speech.subtitles import as_subtitles, parse_subtitles
from vmrjax.video.speech.words import Words

SAID = (Cue(1, 2.5, "Pâté & crêpes, près de la fenêtre du café, s'il vous plaît"), Cue(3, 4, "42"))
SRT = r"""1
00:00:01,000 --> 00:00:02,500
<i>Pâté & crêpes,</i>
{\an8}près de la fenêtre du café, s'il vous plaît

2
00:00:03,000 --> 00:00:04,000
42
"""
VTT = """WEBVTT

NOTE nobody says this

first
00:01.000 --> 00:02.500 align:start
<v Cook>Pâté &amp; crêpes,<00:01.800><c> près de la fenêtre du café, s'il vous plaît</c>

00:03.000 --> 00:04.000
42
"""
ASS = r"""[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,42
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,nobody says this
Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\i1}Pâté & crêpes,\Nprès de la fenêtre du café, s'il vous plaît
Dialogue: 1,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\blur3}Pâté & crêpes,\Nprès de la fenêtre du café, s'il vous plaît
Dialogue: 0,0:00:00.00,0:00:04.00,Default,,0,0,0,,{\p1}m 0 0 l 9 0 9 9
"""


def parsed(text, encoding="utf-8"):
    return parse_subtitles(text.encode(encoding), Path("talk.srt"))


def screens(*texts):
    return "".join(f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{text}\n\n" for n, text in enumerate(texts))


def words_of(video, **settings):
    return Words(Selection(**settings)).of(video, content_of(video))


@pytest.mark.parametrize("text", [SRT, VTT, ASS], ids=["srt", "vtt", "ass"])
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")])
def test_only_what_is_said_is_read(text, encoding, line_end):
    assert parsed(text.replace("\n", line_end), encoding) == SAID


@pytest.mark.parametrize(
    ("said", "encoding"),
    [
        ("Voici la fenêtre de la cuisine.", "cp1252"),
        ("Das Fenster ist schön.", "cp1252"),
        ("Thanks to señor Gomez for the talk.", "cp1252"),
        ("Ez egy nagy erdő.", "cp1250"),
        ("Proszę usiąść, zaczynamy spotkanie.", "iso8859-2"),
        *(("Сегодня мы поговорим о мостах.", page) for page in ("koi8-r", "cp866", "cp1251")),
        ("СЕГОДНЯ МЫ ПОГОВОРИМ О МОСТАХ.", "cp1251"),
    ],
)
def test_times_and_plain_lines_do_not_hide_the_code_page(said, encoding):
    assert parsed(screens(*map(str, range(50)), said), encoding)[-1].text == said


@pytest.mark.parametrize(
    ("said", "encoding", "language"),
    [("Il va à la gare.", "cp1252", "fr"), ("Lei è qui.", "cp1252", "it"), ("Да.", "cp1251", "bg")],
)
def test_the_language_settles_a_doubtful_code_page(tmp_path, said, encoding, language):
    video = write_scenes(tmp_path / "talk.mp4", [("red", 1)])
    (tmp_path / "talk.srt").write_bytes(screens(said).encode(encoding))
    with pytest.raises(UserError, match=r"talk.srt, line 3: .* as in talk.fr.srt"):
        words_of(video)
    assert words_of(video, language=language).cues[0].text == said
    (tmp_path / "talk.srt").rename(tmp_path / f"talk.{language}.srt")
    assert words_of(video).cues[0].text == said


def test_a_wrong_language_does_not_overrule_the_text():
    said = "Сегодня мы поговорим о мостах."
    assert parse_subtitles(screens(said).encode("cp1251"), Path("talk.en.srt"), "en")[0].text == said


@pytest.mark.parametrize(
    "shown",
    [
        ["one two", "one two\nthree four", "three four\nfive six"],
        [" \none two", "one two\n ", "one two\nthree four", "three four\n ", "three four\nfive six"],
        ["one", "one two", "one two\nthree", "one two\nthree four", "three four\nfive six"],
        ["one two three four", "two three four five", "three four five six"],
    ],
)
def test_rolling_captions_count_each_word_once(shown):
    cues = parsed(screens(*shown))
    assert " ".join(cue.text for cue in cues) == "one two three four five six"
    assert cues[-1].start == len(shown) - 1


def test_what_is_said_twice_stays_so():
    shown = ["Is it?", "No.", "No. It is not.", "I see.", "Good."]
    assert [cue.text for cue in parsed(screens(*shown))] == shown


def test_a_drones_log_is_no_speech():
    assert parsed(screens(*(f"FrameCnt: {n}\n[iso : 100] [latitude: 1.{n}]" for n in range(3)))) == ()


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SRT.replace("03,000 -->", "03,000 ->"), 7),
        (SRT.replace("00:00:03", "00:xx:03"), 7),
        (SRT.replace("00:00:03,000 --> 00:00:04,000", "garbage"), 7),
        (SRT[: SRT.index("3,000")], 7),
        (SRT.replace("00:00:03", "00:00:09"), 7),
        (VTT.replace("00:04.000", ""), 9),
        (ASS.replace("0:00:03.00", "soon"), 6),
        (ASS[: ASS.index(",,42")], 6),
        ("<html>Not found</html>", 1),
    ],
)
def test_damage_is_named_with_its_line(text, line):
    with pytest.raises(UserError, match=f"talk.srt, line {line}: "):
        parsed(text)


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
def test_what_is_written_reads_back_as_text(suffix):
    cues = (*SAID, Cue(3600.001, 3601, "<b>a</b> --> {\\b} 字幕"))
    assert (
        tuple(cue._replace(text=cue.text.replace("\u2060", "")) for cue in parsed(as_subtitles(cues, suffix))) == cues
    )


def test_a_language_has_one_code():
    assert set(map(language_code, ["de", "DE", "de-AT", "ger", "deu", "German"])) == {"de"}
    assert set(map(language_code, ["", "und", "old", "part2"])) == {""}


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "mov_text"), *((".mkv", one) for one in ("srt", "ass", "webvtt"))]
)
def test_a_track_is_read(tmp_path, suffix, codec):
    (tmp_path / "words.srt").write_text(SRT.replace("{\\an8}", ""), "utf-8")
    inputs = ["-i", write_scenes(tmp_path / "plain.mp4", [("red", 5)]), "-i", tmp_path / "words.srt"]
    options = ["-c", "copy", "-c:s", codec, "-metadata:s:s", "language=fre", video := tmp_path / f"talk{suffix}"]
    subprocess.run([program("ffmpeg"), *inputs, *options], check=True, capture_output=True)
    found = words_of(video)
    assert (found.cues, found.language, found.origin.kind) == (SAID, "fr", "track")
    (tmp_path / "talk.de.srt").write_text(screens("Hallo"))
    assert (words_of(video).language, words_of(video, language="fr").language) == ("de", "fr")


def test_a_track_of_pictures_is_named_as_unread(tmp_path, cli):
    # An empty screen of a Blu-ray's subtitles: its composition, and its end.
    composition = struct.pack(">HHBHBBBB", 48, 32, 16, 0, 128, 0, 0, 0)
    segments = [
        struct.pack(">2sIIBH", b"PG", 0, 0, kind, len(body)) + body for kind, body in ((22, composition), (128, b""))
    ]
    (tmp_path / "words.sup").write_bytes(b"".join(segments * 4))
    inputs = ["-i", write_scenes(tmp_path / "plain.mp4", [("red", 1)]), "-i", tmp_path / "words.sup"]
    command = [program("ffmpeg"), *inputs, "-map", "0", "-map", "1", "-c", "copy", tmp_path / "film.mkv"]
    subprocess.run(command, check=True, capture_output=True)
    finished = cli("subtitles", f"--video={tmp_path / 'film.mkv'}", f"--out={tmp_path / 'out'}")
    assert (finished.status, "are pictures, as on a DVD" in finished.err) == (2, True)


def test_the_best_of_several_files_is_taken(tmp_path):
    video = write_scenes(tmp_path / "Talk.1.mp4", [("red", 1)])
    write_scenes(tmp_path / "Talk.1.it.mp4", [("red", 1)])
    best_first = ["talk.1.SRT", "Talk.1.vtt", "Talk.1.en-US.srt", "Talk.1.German.ass", "Talk.1.mp4.en.forced.srt"]
    for name in [*best_first, "Talk.1.it.srt", "Talk.1.part2.srt", "Talk.srt"]:
        (tmp_path / name).write_text(screens(name))
    (tmp_path / "Talk.1.srt").touch()
    assert words_of(video, language="de").cues[0].text == "Talk.1.German.ass"
    for name in best_first:
        assert words_of(video).origin.name == name
        (tmp_path / name).unlink()
    assert words_of(video) is None
