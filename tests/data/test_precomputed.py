import json
import shutil

import h5py
import numpy as np
import pytest
from tiny import SENTENCES, TinyFiles, read_lines

import vmrjax
from vmrjax._support.errors import UserError
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoders import Encoders
from vmrjax.data.text.sentences import precomputed_vocabulary, sentence_vocabulary, vocabulary_for_queries
from vmrjax.storage.exports import read_model

WIDTH = 5
VECTORS = np.random.default_rng(0).normal(size=(len(SENTENCES), WIDTH)).astype(np.float32)
SHORT = {"data.words": "", "train.steps": 2}


def by_sentence(path, sentences=SENTENCES, vectors=VECTORS):
    np.savez(path, sentences=np.array(sentences), vectors=vectors)
    return path


def read(path, sentences=SENTENCES, **settings):
    data = DataSettings(dataset="custom", text_features=str(path), **settings)
    return precomputed_vocabulary(data, sentences).encode(sentences, 1, 1).vectors[:, 0]


def scaled(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) * 0.4 * vectors.shape[1] ** 0.5


def write_labels(path, ids=(7, 8, 9, "s30-d52_0"), sentences=SENTENCES):
    rows = [
        {"qid": qid, "query": sentence, "vid": "v", "duration": 9, "relevant_windows": [[1, 4]]}
        for qid, sentence in zip(ids, sentences, strict=True)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def by_id(tmp_path):
    """A folder of vectors, and the labels that give its ids."""
    (folder := tmp_path / "text").mkdir()
    for name, vector in zip(("7", "8", "9", "s30-d52_0"), VECTORS, strict=True):
        np.save(folder / f"{name}.npy", vector)
    return folder, write_labels(tmp_path / "labels.jsonl")


def test_sentences_match_whatever_their_case_spacing_and_punctuation_but_an_exact_one_wins(tmp_path):
    stored = ["a cellphone.", "A cell phone.", "Someone  OPENS, a door", "unused"]
    path = by_sentence(tmp_path / "text.npz", stored)
    found = read(path, ["a cell phone.", "a cellphone.", "someone opens a door."])
    np.testing.assert_allclose(found, scaled(VECTORS[[1, 0, 2]]), rtol=1e-6)


@pytest.mark.parametrize("layout", ["npy", "pooled", "tokens", "one npz", "hdf5", "hdf5 groups"])
def test_every_layout_by_id_gives_the_same_vectors(tmp_path, by_id, layout):
    path, labels = by_id
    vectors = dict(zip(("qid7", "qid8", "qid9", "s30-d52_0"), VECTORS, strict=True))
    tokens = {name: np.stack([vector + 1, vector - 3, vector + 2]) for name, vector in vectors.items()}
    if layout in ("pooled", "tokens"):
        (path := tmp_path / "clip_text").mkdir()
        for name, vector in vectors.items():
            pooled = {"last_hidden_state": -tokens[name], "pooler_output": vector}
            np.savez(path / name, **(pooled if layout == "pooled" else {"last_hidden_state": tokens[name]}))
    elif layout == "one npz":
        np.savez(path := tmp_path / "text.npz", **vectors)
    elif layout != "npy":
        with h5py.File(path := tmp_path / "text.h5", "w") as file:
            for name, array in tokens.items():
                file[name.removeprefix("qid") + ("/last_hidden_state" if "groups" in layout else "")] = array[None]
    np.testing.assert_allclose(read(path, annotations=labels), scaled(VECTORS), atol=1e-6)


@pytest.mark.parametrize(
    ("sentences", "vectors", "message"),
    [
        (SENTENCES[:3], VECTORS[:3], "no vector for 1 of the 4 sentences: 'someone opens the zzzzzzzzzzzz'"),
        (SENTENCES, VECTORS.T, r"4 sentences, but `vectors` has the shape \(5, 4\)"),
        (SENTENCES, VECTORS * [[1], [1], [np.nan], [1]], "vectors, row 2 .* not finite"),
        (SENTENCES, VECTORS * [[1], [0], [1], [1]], "vectors, row 1 .* all zeros"),
        (np.array(SENTENCES, object), VECTORS, "dtype=str"),
        (range(4), VECTORS, "`sentences` holds int64"),
    ],
)
def test_a_bad_file_of_sentences_is_refused(tmp_path, sentences, vectors, message):
    with pytest.raises(UserError, match=f"text.npz.*{message}"):
        read(by_sentence(tmp_path / "text.npz", sentences, vectors))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (None, r"no vector for 1 of the 4 sentences: 'closes door' \(id 9\)"),
        (np.ones(6), "7.npy has width 5 and .*9.npy has width 6"),
        (np.full(5, np.inf), "9.npy.* not finite"),
        (np.ones((2, 3, 5)), r"9.npy.*\(2, 3, 5\)"),
    ],
)
def test_a_bad_file_of_one_query_is_refused(by_id, array, message):
    folder, labels = by_id
    (folder / "9.npy").unlink() if array is None else np.save(folder / "9.npy", array)
    with pytest.raises(UserError, match=message):
        read(folder, annotations=labels)


def test_ids_that_are_absent_or_doubtful_are_refused(tmp_path, by_id):
    folder, _ = by_id
    (table := tmp_path / "labels.csv").write_text("video,start,end,sentence\nv,1,4,closes door\n")
    with pytest.raises(UserError, match="the annotations have no ids"):
        read(folder, ["closes door"], annotations=str(table))
    with pytest.raises(UserError, match="the id 7 to both"):
        read(folder, annotations=write_labels(tmp_path / "twice.jsonl", (7, 7, 8, 9)))
    with pytest.raises(UserError, match="these ids are of other labels"):
        read(folder, ["door"], annotations=write_labels(tmp_path / "other.jsonl", (7, 8), ["door", "Door"]))


def test_tokens_are_not_taken_to_share_the_space(by_id, caplog):
    folder, labels = by_id
    read(folder, annotations=labels, shared_space="yes")
    assert not caplog.text
    np.save(folder / "9.npy", VECTORS)
    with pytest.raises(UserError, match=r"9\.npy holds a sentence's tokens"):
        read(folder, annotations=labels, shared_space="yes")


def test_vectors_are_compared_across_spellings(tmp_path):
    def vocabulary(sentences, vectors):
        path = by_sentence(tmp_path / "text.npz", sentences, vectors)
        return precomputed_vocabulary(DataSettings(text_features=str(path)), sentences)

    own, respelled = vocabulary(SENTENCES, VECTORS), [f"{sentence}!" for sentence in SENTENCES]
    assert own.agrees_with(vocabulary(respelled, VECTORS + 0.05))
    assert not own.agrees_with(vocabulary(respelled, VECTORS[::-1]))


def test_a_new_query_needs_the_encoder_that_made_the_vectors(tmp_path, tiny_encoder):
    named, unnamed = Encoders("siglip", str(tiny_encoder)), Encoders("siglip")
    stored = ["red", "green", "blue"]
    vectors = np.stack([named.of(None).encode_sentence(sentence) for sentence in stored])
    own, foreign = (
        precomputed_vocabulary(DataSettings(text_features=str(by_sentence(tmp_path / "a.npz", stored, found))), stored)
        for found in (vectors.astype(np.float16), vectors[:, ::-1])
    )
    queries = ["RED!", "yellow"]
    expected = sentence_vocabulary(named.of(None), queries).encode(queries, 1, 1).vectors
    found = vocabulary_for_queries(own, named, queries).encode(queries, 1, 1).vectors
    np.testing.assert_allclose(found, expected, atol=2e-3)
    np.testing.assert_array_equal(vocabulary_for_queries(own, unnamed, ["RED!"]).vectors, found[0])
    with pytest.raises(UserError, match=r"none for 'yellow'.*--encoder"):
        vocabulary_for_queries(own, unnamed, queries)
    with pytest.raises(UserError, match="tiny did not make"):
        vocabulary_for_queries(foreign, named, queries)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("text_features")
    files, text = TinyFiles(root / "data"), by_sentence(root / "text.npz")
    results = vmrjax.train(files.config("cmi", SHORT | {"data.text_features": text}), root / "run")
    return files, root / "run", results


def test_a_run_notices_changed_vectors_but_not_moved_ones(trained, tmp_path):
    files, run, results = trained
    run = shutil.copytree(run, tmp_path / "run")
    moved = by_sentence(tmp_path / "moved.npz", SENTENCES[::-1], VECTORS[::-1])
    config = files.config("cmi", SHORT | {"data.text_features": moved})
    assert vmrjax.train(config, run) == results
    by_sentence(moved, SENTENCES, VECTORS + 0.01)
    with pytest.raises(UserError, match="words: the content differs"):
        vmrjax.train(config, run)


def test_an_export_answers_as_its_run_and_reads_other_text_features(trained, tmp_path):
    files, run, _ = trained
    export = vmrjax.export(run, tmp_path / "export")
    assert str(run.parent) not in (export / "export.json").read_text()
    assert read_model(export).vocabulary.words == read_model(run).vocabulary.words
    other = TinyFiles(tmp_path / "data")
    other.change("test_iid", "test_iid0", sentences=["a new wording"])
    data = {"data.annotations": other.annotations, "data.features": files.features}
    with pytest.raises(UserError, match="none for 1 of these sentences: 'a new wording'"):
        vmrjax.evaluate(export, data)
    sentences, path = ["a new wording", SENTENCES[1]], tmp_path / "other.npz"
    for vectors, message in ((VECTORS[2:], "are not the model's"), (VECTORS[:2, :4], "width 4, and the model's 5")):
        with pytest.raises(UserError, match=message):
            vmrjax.evaluate(export, data | {"data.text_features": by_sentence(path, sentences, vectors)})
    vmrjax.evaluate(export, data | {"data.text_features": by_sentence(path, sentences, VECTORS[:2])}, tmp_path / "out")
    found, expected = (read_lines(folder / "predictions" / "test_iid.jsonl") for folder in (tmp_path / "out", run))
    assert [line["moments"] for line in found] == [line["moments"] for line in expected]


def test_a_warm_start_needs_vectors_of_the_same_encoder(trained, tmp_path):
    files, run, _ = trained
    for text in ({"data.words": "learned"}, {"data.text_features": by_sentence(tmp_path / "a.npz", vectors=-VECTORS)}):
        with pytest.raises(UserError, match="that run was trained with the text features"):
            vmrjax.train(files.config("cmi", SHORT | text | {"init_from": run}), tmp_path / "run")
    rounded = by_sentence(tmp_path / "b.npz", vectors=VECTORS.astype(np.float16))
    vmrjax.train(files.config("cmi", SHORT | {"data.text_features": rounded, "init_from": run}), tmp_path / "run")
    assert "init_from" in read_model(tmp_path / "run").run.fingerprints


def test_only_the_user_says_that_the_space_is_shared(files, tmp_path, caplog):
    def shares(overrides):
        return vmrjax.make_job(files.config("robust", SHORT | overrides)).model.backbone.shared_space

    caplog.set_level("INFO", "vmrjax")
    text = {"data.text_features": by_sentence(tmp_path / "text.npz")}
    assert shares(text | {"data.shared_space": "yes"})
    assert "as wide as the rows" not in caplog.text
    assert not shares(text)
    assert "as wide as the rows" in caplog.text
    with pytest.raises(UserError, match=r"takes the place of --config\.data\.words=learned"):
        shares(text | {"data.words": "learned"})
    by_sentence(tmp_path / "text.npz", vectors=VECTORS[:, :4])
    with pytest.raises(UserError, match="width 4 and the rows 5"):
        shares(text | {"data.shared_space": "yes"})
