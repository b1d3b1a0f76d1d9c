"""What commit 565f9ca stored still opens whole: a library of key frames, an index, labels and a taught model."""

import functools
import json
import shutil
from pathlib import Path

import pytest
from served import serving
from tiny import ROOT

import vmrjax
from vmrjax.inference import searching
from vmrjax.models.zero_shot import ZeroShot

FIXTURES = ROOT / "tests" / "fixtures" / "format_3"
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "stored.tar.xz", tmp_path)
    for path in tmp_path.rglob("*.vmrjax.json"):
        path.write_bytes(path.read_bytes().replace(b"/srv/format_3/stored", bytes(tmp_path)))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("folder", ["library", "archive"])
def test_a_library_gives_its_answers(folder, monkeypatch):
    # Nothing stores the search without a model, so it has today's ranking unless told otherwise.
    former = ZeroShot(ranking="means", by_shots=False)
    monkeypatch.setattr(searching, "Similarity", functools.partial(searching.Similarity, model=former))
    earlier = set(Path(folder).glob(".index/*"))
    retriever = vmrjax.load(encoder="encoder")
    library = retriever.open_library(folder)
    for query, expected in ANSWERS["untaught"][folder].items():
        found = retriever.search_library(library, query)
        assert [[match.video.name, match.start, match.end] for match in found] == [one[:3] for one in expected]
        assert [match.score for match in found] == pytest.approx([one[3] for one in expected], abs=1e-3)
    assert hasattr(library, "index") == bool(earlier) == (folder == "archive")
    # The index is made again from the stored features, with each row's bias.
    now = set(Path(folder).glob(".index/*"))
    assert (len(now), now & earlier) == (len(earlier), set())


def test_the_labels_and_the_taught_model_are_taken_in_whole():
    tables = {path.read_bytes() for path in Path("library").glob("*.csv")}
    with serving(Path("library"), "encoder") as client:
        assert client.labels() == ANSWERS["labels"]
        assert [one["video"] for one in client.labels("status") if one["status"] != "there"] == ["gone.mp4"]
        assert client.read("/api/status")["teaching"]["outcome"] == ANSWERS["outcome"]
        for query, expected in ANSWERS["taught"].items():
            found = client.read("/api/search", query=query)
            assert found["videos"] == expected["videos"]
            assert found["moments"] == [pytest.approx(moment, abs=1e-3) for moment in expected["moments"]]
    assert "check this one" in Path("library/labels.csv").read_text("utf-8")
    assert {path.read_bytes() for path in Path("library/labels.copies").iterdir()} == tables
