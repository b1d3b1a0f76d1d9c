"""The index of what is said: how it follows a library, and what it outlasts."""

import contextlib
import functools
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import run
from said import bag_of_words, transcript

from vmrjax._support.errors import UserError
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.transcripts import SPEECH, Transcripts
from vmrjax.video import index_speech, search_speech
from vmrjax.video.speech import index, sentences

LOAD = sentences.sentence_encoder.__wrapped__
KILN = {20: "Kiln temperature matters."}


@pytest.fixture
def encoded(monkeypatch):
    """The texts that have been encoded."""
    texts = []
    monkeypatch.setattr(sentences, "sentence_encoder", lambda: lambda text: texts.append(text) or bag_of_words(text))
    return texts


@pytest.fixture
def folder(tmp_path, monkeypatch, encoded):
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    put(tmp_path / "library", "a", KILN)
    put(tmp_path / "library", "b", {3: "Glazes need silica."})
    index_speech(tmp_path / "library")
    encoded.clear()
    return tmp_path / "library"


def put(folder, letter, lines):
    Transcripts(folder).put(letter * 64, lines and transcript(lines))


def videos_in(folder):
    stored = Transcripts(folder)
    return [EncodedVideo(content[0], 200, {SPEECH: stored.speech(content)}) for content in stored]


def answers(folder, query="hot oven"):
    return [(match.video.name, *match[1:]) for match in search_speech(videos_in(folder), query, 3)]


def test_it_follows_changes_and_encodes_only_what_is_new(folder, encoded):
    before, opened = answers(folder), videos_in(folder)
    index_speech(folder)
    assert (before[0][0], encoded) == ("a", ["hot oven"])
    put(folder, "b", {3: "Glazes need feldspar."})
    index_speech(folder)
    assert len(encoded) == 1 + 40
    assert (answers(folder, '"silica"'), len(answers(folder, '"feldspar"'))) == ([], 1)
    assert search_speech(opened, "hot oven", 1)[0].video.name == "a"
    put(folder, "a", None)
    put(folder, "b", None)
    index_speech(folder)
    database = sqlite3.connect(folder / ".index" / index.NAME)
    for rows in ("passages", "summaries", "stems('day')", "words('day')"):
        assert database.execute(f"SELECT count(*) FROM {rows}").fetchone() == (0,)
    database.close()


def test_a_library_without_words_gets_no_index(tmp_path):
    index_speech(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damaged",
    [
        lambda content: b"",
        lambda content: b"not a database" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content[:4096] + bytes(len(content) - 4096),
        lambda content: content.replace(index._packed(bag_of_words(KILN[20]))[50:60], bytes(10)),
    ],
)
def test_a_damaged_one_is_made_again(folder, encoded, damaged):
    expected, path = answers(folder), folder / ".index" / index.NAME
    path.write_bytes(damaged(path.read_bytes()))
    assert answers(folder) == expected
    assert KILN[20] in encoded


def test_in_a_folder_that_cannot_be_written_it_is_read_and_goes_on_in_the_cache(folder, encoded, monkeypatch, caplog):
    expected, connect = answers(folder), sqlite3.connect

    def read_only(path, **options):
        is_inside = str(path).startswith(str(folder))
        return connect(f"{path.as_uri()}?mode=ro" if is_inside else path, uri=is_inside, **options)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    assert (answers(folder), caplog.text) == (expected, "")
    put(folder, "c", {9: "Wedge the clay."})
    assert [answers(folder, "clay")[0][0] for _ in range(2)] == ["c", "c"]
    assert (encoded.count("Wedge the clay."), encoded.count(KILN[20])) == (1, 0)
    assert "cannot be written" in caplog.text


def test_it_answers_even_if_the_cache_cannot_be_written_either(folder):
    expected = answers(folder)
    shutil.rmtree(folder / ".index")
    (folder / ".index").touch()
    (folder.parent / "home").touch()
    assert answers(folder) == expected


def test_writers_and_readers_can_run_at_once(folder, monkeypatch):
    expected = answers(folder)
    shutil.rmtree(folder / ".index")
    # As in processes of their own.
    monkeypatch.setattr(index, "_adding", contextlib.nullcontext())
    with ThreadPoolExecutor(4) as threads:
        jobs = [threads.submit(job, folder) for job in (index_speech, answers) * 2]
    assert [job.result() for job in jobs] == [None, expected] * 2
    assert not (folder.parent / "home").exists()


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_transcript_loses_only_that_one(folder, encoded):
    put(folder, "c", {9: "Wedge the clay."})
    script = f"""
import os, pathlib, numpy
from vmrjax.video.speech import index, sentences
sentences.sentence_encoder = lambda: lambda text: numpy.ones(384)
index.unit_rows = lambda rows: os._exit(0)
index.index_speech(pathlib.Path({str(folder)!r}))
"""
    run(sys.executable, "-c", script)
    assert (folder / ".index" / f"{index.NAME}-journal").exists()
    assert answers(folder, "clay")[0][0] == "c"
    assert (encoded.count("Wedge the clay."), encoded.count(KILN[20])) == (1, 0)


def test_without_the_encoder_words_are_found_and_meaning_follows_later(folder, monkeypatch, caplog):
    def fail(published):
        raise UserError("The download failed.")

    shutil.rmtree(folder / ".index")
    with monkeypatch.context() as offline:
        offline.setattr(sentences, "published_folder", fail)
        offline.setattr(sentences, "sentence_encoder", functools.cache(LOAD))
        assert (answers(folder, "kilns")[0][0], answers(folder)) == ("a", [])
    assert caplog.text.count("by its words alone") == 1
    assert answers(folder)[0][0] == "a"


def test_a_damaged_transcript_is_named_and_the_others_answer(folder, caplog):
    put(folder, "c", {9: "Wedge the clay well."})
    (path,) = (folder / ".speech").glob("c*")
    path.write_text("{")
    assert answers(folder)[0][0] == "a"
    assert f"{path} is damaged" in caplog.text
