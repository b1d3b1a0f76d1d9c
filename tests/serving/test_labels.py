"""The store of labels, as tabs, `train`, spreadsheets and a changing library meet it."""

import concurrent.futures
import contextlib
import csv
import io
import os
import shutil
import sqlite3
import sys

import pytest
from processes import program, run
from videos import write_scenes

import vmrjax
from vmrjax import UserError
from vmrjax.config.settings import DataSettings
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.data.footage import following_footage
from vmrjax.serving.archive import Archive
from vmrjax.serving.history import Author
from vmrjax.serving.labels import ConflictError, Label, new_id
from vmrjax.serving.lessons import lesson_of
from vmrjax.serving.store import LabelStore
from vmrjax.video.library import read_library

ME, YOU = Author("me", 0), Author("you", 0)


class Labels:
    """A library of `a.mp4`, `d.mp4` and `day2/d.mp4`, and its store."""

    def __init__(self, folder, encoder):
        self.videos, self.library, self.encoder = folder / "videos", folder / "library", str(encoder)
        self.table = self.library / "labels.csv"

    def extract(self):
        vmrjax.extract(self.videos, self.library, encoder=self.encoder)

    def restart(self, encoding=""):
        self.archive = Archive(self.library, None, read_library)
        self.store = LabelStore(self.table, self.archive, encoding)

    def add(self, start, end, sentence, video="a.mp4", is_wrong=False, author=ME):
        label = Label.of(video, start, end, sentence, is_wrong)
        return self.store.save(label._replace(id=new_id(), digest=self.archive.digest_named(video)), author)

    def all(self):
        return self.store.read(ME).labels

    def said(self):
        return [label[1:4] for label in self.all()]

    def rows(self, separator=","):
        return list(csv.reader(io.StringIO(self.table.read_text("utf-8-sig")), delimiter=separator))

    def write(self, rows, separator=",", encoding="utf-8"):
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
        self.table.write_bytes(content := text.getvalue().encode(encoding, "replace"))
        # The store would give a file this new time to be finished.
        os.utime(self.table, (0, 0))
        return content

    def trained_on(self, **place):
        data = DataSettings(**{name: str(folder) for name, folder in place.items()})
        (file,) = following_footage([read_annotations(self.table)], data)
        return {query.sentence: query.video.removesuffix(".mp4") for query in file.queries}


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny_encoder):
    made = Labels(folder := tmp_path_factory.mktemp("labelled"), tiny_encoder)
    for name, colour, seconds in (("a", "red", 40), ("d", "green", 4), ("day2/d", "blue", 4), ("-é", "yellow", 4)):
        write_scenes(made.videos / f"{name}.mp4", [(colour, seconds)], rate=1)
    made.extract()
    return folder


@pytest.fixture
def labels(made, tmp_path, tiny_encoder):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(bytes(made), bytes(tmp_path)))
    labels = Labels(tmp_path, tiny_encoder)
    labels.restart()
    return labels


def test_a_label_of_what_is_said_has_its_own_table_and_stays_so(labels):
    said = labels.store.save(labels.add(1, 2, "one")._replace(is_spoken=True), ME)
    labels.add(None, None, "one")
    assert [row[1] for row in labels.rows()[1:]] == ["absent"]
    labels.store.save(said._replace(is_wrong=True), ME)
    (labels.library / "labels.sqlite").unlink()
    labels.restart()
    assert [(one.start, one.is_wrong, one.is_spoken) for one in labels.all()] == [(None, False, False), (1, True, True)]


def test_train_reads_all_but_the_wrong_ones_and_no_cell_is_a_formula(labels, caplog):
    assert labels.rows()[0][:4] == ["video", "start", "end", "sentence"]
    labels.add(1, 2.501, '=1+1, "then";\n 日本語', "-é.mp4")
    labels.add(None, None, "not here")
    labels.add(0, 3, "wrong", is_wrong=True)
    first, absent = read_annotations(labels.table).queries
    assert (first.video, first.spans, first.sentence) == ("./-é.mp4", ((1, 2.501),), '\'=1+1, "then"; 日本語')
    assert (absent.is_absent, first.footage, caplog.text) == (True, labels.all()[0].digest, "")
    before = [label[:7] for label in labels.all()]
    (labels.library / "labels.sqlite").unlink()
    labels.restart()
    assert [label[:7] for label in labels.all()] == before


@pytest.mark.parametrize("sentence", ["گربه می\u200cپرد", "a \U0001f469\u200d\U0001f4bb types", "a new \U0001fae9"])
def test_a_sentence_keeps_its_spelling(sentence):
    assert Label.of("a.mp4", 1, 2, f"\ufeff{sentence}\0").sentence == sentence


def test_undo_and_redo_survive_a_restart_and_keep_a_users_column(labels):
    one = labels.add(1, 2, "one")
    header, row = labels.rows()
    labels.write([[*header, "note"], [*row, "mine"]])
    wrong = labels.store.save(one._replace(is_wrong=True), ME)
    labels.store.save(wrong._replace(is_deleted=True), ME)
    labels.restart()
    later = Author("a new tab")
    labels.store.step(later, is_redo=False)
    assert [label.is_wrong for label in labels.all()] == [True]
    labels.store.step(later, is_redo=False)
    assert labels.rows()[1] == [*row, "mine"]
    labels.restart()
    labels.store.step(later, is_redo=True)
    assert [label.is_wrong for label in labels.all()] == [True]
    labels.add(3, 4, "two", author=later)
    assert labels.store.step(later, is_redo=True) == []
    with contextlib.closing(sqlite3.connect(labels.library / "labels.sqlite")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_two_tabs_neither_overwrite_nor_undo_each_other(labels):
    mine, yours = labels.add(1, 2, "one"), labels.add(3, 4, "two", author=YOU)
    assert labels.add(1, 2, "one", author=YOU) == mine
    for start, end, is_wrong in ((1, 2, True), (None, None, False)):
        with pytest.raises(ConflictError, match="another label"):
            labels.add(start, end, "one", is_wrong=is_wrong, author=YOU)
    labels.store.save(yours._replace(end=5), ME)
    with pytest.raises(ConflictError, match="changed elsewhere"):
        labels.store.save(yours._replace(end=6), YOU)
    with pytest.raises(ConflictError, match="stays as it is"):
        labels.store.step(YOU, is_redo=False)
    assert (labels.store.step(YOU, is_redo=False), labels.said()) == ([], [(1, 2, "one"), (3, 5, "two")])


def test_servers_lose_nothing_of_each_others(labels):
    def add(number):
        label = Label("a.mp4", number, number + 1, "one", digest=labels.archive.digest_named("a.mp4"), id=new_id())
        LabelStore(labels.table, labels.archive).save(label, ME)

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(12)))
    assert (
        sorted(int(row[1]) for row in labels.rows()[1:])
        == sorted(label.start for label in labels.all())
        == [*range(12)]
    )
    assert not (labels.library / "labels.copies").exists()


def test_an_old_copy_brings_its_own_changes_and_takes_back_none_of_the_pages(labels):
    one, _, three, four = (
        labels.add(start, start + 1, text) for start, text in enumerate(["one", "two", "three", "four"])
    )
    header, first, second, third, _ = labels.rows()
    labels.store.save(one._replace(end=9), ME)
    labels.store.save(three._replace(is_deleted=True), ME)
    labels.add(7, 8, "new on the page")
    first[3], copied = "ONE", ["d.mp4", *second[1:]]
    saved = labels.write([header, copied, first, second, third, ["a", "0:10", "11", "typed"]])
    kept = [(0, 9, "ONE"), (1, 2, "two"), (7, 8, "new on the page"), (1, 2, "two")]
    assert labels.said() == [*kept, (10, 11, "typed")]
    assert [label.video for label in labels.all()][-2:] == ["d.mp4", "a.mp4"]
    assert [path.read_bytes() for path in (labels.library / "labels.copies").iterdir()] == [saved]
    # The spreadsheet is still open, and is saved again.
    labels.write([header, copied, first, second, third, ["a", "0:10", "12", "typed"]])
    assert labels.said() == [*kept, (10, 12, "typed")]
    labels.store.step(YOU, is_redo=False)
    labels.store.step(YOU, is_redo=False)
    assert four.id in [label.id for label in labels.all()]


def test_the_newest_row_can_be_deleted_and_the_table_cannot(labels):
    labels.add(1, 2, "one")
    labels.add(3, 4, "two")
    labels.write(labels.rows()[:-1])
    assert labels.said() == [(1, 2, "one")]
    for lose in (labels.table.unlink, lambda: labels.write([["", "", ""]] * 2), lambda: labels.write([])):
        lose()
        assert (labels.said(), len(labels.rows())) == ([(1, 2, "one")], 2)


@pytest.mark.parametrize(("start", "end"), [("4.05.2026", "31068"), ("04. Mai", "310.680"), ("4,5", "31,068")])
def test_times_that_a_spreadsheet_took_for_dates_or_thousands_are_unchanged(labels, start, end):
    before = labels.add(4.5, 31.068, "one")
    header, row = labels.rows()
    labels.write([header, [row[0], start, end, *row[3:]]], ";")
    assert (labels.all(), labels.store.troubles) == ([before], [])


def test_a_spreadsheets_habits_stay(labels):
    labels.add(4, 31.068, "one")
    rows = [["My labels"], ["Sentence", "", "End", "Start", "Video", ""], ["one", "x", "31,068", "4", "a.mp4", "y"]]
    labels.write([*rows, ["Total", "", "31,068", "4", "", ""]], ";", "utf-16")
    labels.table.chmod(0o600)
    labels.add(1.5, 2, "two")
    assert [row[:6] for row in labels.rows(";")] == [
        rows[1],
        ["one", "x", "31,0680", "4", "a.mp4", "y"],
        ["two", "", "2", "1,5", "a.mp4", ""],
    ]
    assert [label.revision for label in labels.all()] == [1, 1]
    assert [query.spans for query in read_annotations(labels.table).queries] == [((4, 31.068),), ((1.5, 2),)]
    private = (labels.table, labels.library / "labels.sqlite", *(labels.library / "labels.copies").iterdir())
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}


@pytest.mark.parametrize(
    ("encoding", "old", "new"),
    [
        ("cp1250", "żółta łódź", "gęś śpi"),
        ("cp949", "고양이", "강아지"),
        ("big5", "小貓", "小狗跑"),
        ("mac-roman", "café", "crème"),
        ("cp1251", "кот", "пёс"),
        ("cp1252", "crème", "año"),
    ],
)
def test_a_code_page_garbles_nothing(labels, encoding, old, new):
    labels.add(1, 2, old, "-é.mp4")
    labels.add(3, 4, lacking := "שלום 🐈")
    saved = labels.write([*labels.rows(), ["a.mp4", 5, 6, new]], encoding=encoding)
    labels.add(7, 8, "on the page")
    if labels.store.troubles:
        # These two agree on the known word, but not on the new one, with another code page.
        assert (encoding in ("cp1252", "big5"), labels.table.read_bytes()) == (True, saved)
        assert "--config.data.encoding=" in labels.store.troubles[0]
        labels.restart(encoding)
    assert sorted(labels.said()) == [(1, 2, old), (3, 4, lacking), (5, 6, new), (7, 8, "on the page")]
    assert (labels.rows()[1][0], labels.store.troubles) == ("./-é.mp4", [])


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda rows: [["file", "from", "to", "text"], rows[1]], "line 1: the header"),
        (lambda rows: [*rows, ["a.mp4", "x", 2, "b"]], "line 3: the start 'x'"),
        (lambda rows: [*rows, ["a.mp4", 1, 50, "b"]], "line 3: a.mp4 ends at 40"),
        (lambda rows: [*rows, ["", 1, 5, "b"]], "line 3: the video is empty"),
        (lambda rows: [*rows, ["a", 1, 5, ""]], "line 3: the sentence"),
        (lambda rows: [*rows, ["a.mp4", 1, 5, "żółta łódź"]], "line 3: this is not UTF-8"),
    ],
    ids=range(6),
)
def test_a_table_that_cannot_be_read_is_left_as_it_is_and_labelling_goes_on(labels, spoil, said):
    labels.add(1, 2, "one")
    saved = labels.write(spoil(rows := labels.rows()), encoding="cp1250")
    labels.restart()
    labels.add(3, 4, "two")
    assert (said in labels.store.troubles[0], labels.table.read_bytes()) == (True, saved)
    labels.write(rows)
    assert (labels.said(), labels.store.troubles, len(labels.rows())) == ([(1, 2, "one"), (3, 4, "two")], [], 3)


def test_labels_follow_the_content_and_train_does_without_a_server(labels):
    for video in ("a.mp4", "d.mp4", "-é.mp4"):
        labels.add(1, 2, f"of {video}", video)
    (labels.videos / "a.mp4").rename(labels.videos / "day2" / "b.mp4")
    (labels.videos / "d.mp4").rename(kept := labels.videos.with_name("d.mp4"))
    for name, seconds in (("a.mp4", 5), ("-é.mp4", 6)):
        write_scenes(labels.videos / name, [("green", seconds)])
    labels.extract()
    assert (
        labels.trained_on(features=labels.library) == labels.trained_on(videos=labels.videos) == {"of a.mp4": "day2/b"}
    )
    labels.restart()
    assert [row[0] for row in labels.rows()[1:]] == ["day2/b.mp4", "d.mp4", "./-é.mp4 (replaced)"]
    # Even a table that has lost all but its first columns gives no label to other footage.
    labels.write([row[:4] for row in labels.rows()])
    assert [label.sentence for _, label in lesson_of(labels.all(), labels.archive.shelf)] == ["of a.mp4"]
    kept.rename(labels.videos / "back.mp4")
    shutil.copy(labels.videos / "back.mp4", labels.videos / "copy.mp4")
    labels.extract()
    labels.restart()
    labels.write([[cell.removesuffix(" (replaced)") for cell in row] for row in labels.rows()])
    assert [video.name for video, _ in lesson_of(labels.all(), labels.archive.shelf)] == [
        "day2/b.mp4",
        "back.mp4",
        "-é.mp4",
    ]


def test_train_itself_leaves_out_a_label_of_replaced_footage(labels, cli):
    labels.add(1, 2, "one")
    write_scenes(labels.videos / "a.mp4", [("green", 5)])
    labels.extract()
    places = f"--config.data.annotations={labels.table}", f"--config.data.features={labels.library}"
    assert cli("train", "--config=custom", *places, f"--workdir={labels.videos / 'run'}").refused("lacks the footage")


def test_a_folder_that_may_not_be_written_shows_its_labels(labels, monkeypatch):
    labels.add(1, 2, "one")
    labels.write([*labels.rows(), ["a.mp4", 3, 4, "two"]])
    before = {path: path.read_bytes() for path in labels.library.glob("labels*")}
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    labels.restart()
    with pytest.raises(UserError, match="another --labels"):
        labels.add(5, 6, "three")
    assert labels.said() == [(1, 2, "one"), (3, 4, "two")]
    assert before == {path: path.read_bytes() for path in labels.library.glob("labels*")}


def test_a_video_whose_name_is_not_unicode_keeps_its_labels(labels):
    (labels.videos / "d.mp4").rename(labels.videos / (name := os.fsdecode(b"caf\xe9.mp4")))
    labels.extract()
    labels.restart()
    one = labels.add(1, 2, "one", name)
    labels.write([[cell.replace("one", "two") for cell in row] for row in labels.rows()])
    assert labels.all() == [one._replace(sentence="two", revision=2)]
    assert labels.trained_on(features=labels.library) == {"two": name.removesuffix(".mp4")}


def test_a_damaged_database_is_named_and_its_advice_works(labels):
    labels.add(1, 2, "one")
    (database := labels.library / "labels.sqlite").write_text("no database" * 99)
    with pytest.raises(UserError, match=r"labels\.sqlite is damaged.*Move it away"):
        labels.restart()
    database.unlink()
    labels.restart()
    assert labels.said() == [(1, 2, "one")]


@pytest.mark.slow
@pytest.mark.parametrize(("language", "code", "page"), [("de_DE", 1031, 1), ("pl_PL", 1045, 33)])
def test_a_round_trip_through_libreoffice_changes_only_what_was_edited(labels, tmp_path, language, code, page):
    """It saves with semicolons, in Windows' code page for that language, and the second time reads its own habits."""

    def convert(path, reading, writing):
        options = [f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless", *reading, "--convert-to"]
        run(program("soffice"), *options, writing, "--outdir", tmp_path / "out", path, LC_ALL=f"{language}.UTF-8")
        return tmp_path / "out" / f"labels.{writing.partition(':')[0]}"

    given = [
        (4.5, 31.068, "Größe; żółta łódź"),
        (1.12, 12.3, '=1+1, "then"'),
        (None, None, "日本語"),
        (0.125, 2, "old"),
    ]
    for one in given:
        labels.add(*one)
    for separator, (old, new) in ((",", ("old", "Füße")), (";", ("Füße", "Straße"))):
        book = convert(
            labels.table, [f"--infilter=Text - txt - csv (StarCalc):{ord(separator)},34,76,1,,{code}"], "fods"
        )
        book.write_text(book.read_text("utf-8").replace(f">{old}<", f">{new}<"), "utf-8")
        labels.add(*(added := (20, 21.5, f"added before {new}")))
        shutil.copy(convert(book, [], f"csv:Text - txt - csv (StarCalc):59,34,{page},1,,{code}"), labels.table)
        given = [*(one if one[2] != old else (*one[:2], new) for one in given), added]
        assert (labels.said(), labels.store.troubles) == (given, [])
        assert [query.spans[0] for query in read_annotations(labels.table).queries][:2] == [(4.5, 31.068), (1.12, 12.3)]


@pytest.mark.slow
def test_a_kill_between_the_database_and_the_table_loses_no_label(labels):
    first = labels.add(1, 2, "one")
    code = f"""if True:
        import os, pathlib
        from vmrjax.video.library import read_library
        from vmrjax.serving.store import *
        library = pathlib.Path({str(labels.library)!r})
        store = LabelStore(library / TABLE, Archive(library, None, read_library))
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        store.save(Label("a.mp4", 3, 4, "two", digest={first.digest!r}, id="L2"), Author())"""
    run(sys.executable, "-c", code, status=-9)
    labels.restart()
    assert [row[3] for row in labels.rows()[1:]] == ["one", "two"]
