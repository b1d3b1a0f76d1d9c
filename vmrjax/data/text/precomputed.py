"""Reads `data.text_features`: a vector for each sentence, found by the sentence itself or by its query's id."""

import collections
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError, damage_errors, first_few
from vmrjax._support.progress import track
from vmrjax.config.settings import DataSettings
from vmrjax.data.annotations.benchmarks import read_benchmark
from vmrjax.data.annotations.folders import read_tables
from vmrjax.data.annotations.submitted import read_submitted
from vmrjax.data.features.arrays import Kind
from vmrjax.data.features.stores import Entry, list_entries
from vmrjax.data.text.vocabulary import SAME_COSINE, as_one_word, matches_among
from vmrjax.ops.queries import Query

_SENTENCES, _VECTORS = "sentences", "vectors"
_TEXT = Kind(
    "queries",
    ("pooler_output", "last_hidden_state", "features"),
    least_axes=1,
    advice=f"Set --config.data.text_features to a .npz file of `{_SENTENCES}` and `{_VECTORS}`, or to arrays that are "
    "named by query id: a folder of qidID.npz or ID.npy files, or one .npz or HDF5 file.",
)

_TOKENS = _TEXT._replace(keys=("last_hidden_state", "features", "pooler_output"))

# Each sentence's tokens, or its one vector.
Rows = dict[str, Float[np.ndarray, "rows width"]]

_log = logging.getLogger(__name__)


def read_text_features(
    data: DataSettings,
    needed: Collection[str],
    welcome: Iterable[str] = (),
    tests_only: bool = False,
    as_tokens: bool = False,
) -> Rows:
    """Returns the rows of each sentence that is `needed`, and for each `welcome` one that the files have.

    Sentences are given `as_one_word`. With `tests_only`, ids are looked up in a benchmark's test files alone.
    """
    path = Path(data.text_features).expanduser()
    entries = {entry.name: entry for entry in list_entries(path, _TOKENS if as_tokens else _TEXT)}
    wanted = {*needed, *welcome}
    if _SENTENCES in entries and path.is_file():
        found, ids = _by_sentence(path, entries, wanted), {}
    else:
        ids = _ids_of(_queries(data, tests_only), wanted, path, list(entries))
        found = _by_id(path, entries, ids, is_shared=data.shared_space == "yes" and not as_tokens)
    if missing := sorted(set(needed) - found.keys()):
        shown = [f"{one!r:.80}" + (f" (id {ids[one][0]})" if one in ids else "") for one in missing]
        names = f" Its arrays are called {first_few(list(entries), 3)}." if ids and not found else ""
        raise UserError(
            f"{path}: no vector for {len(missing):,} of the {len(needed):,} sentences: {first_few(shown, 3)}.{names} "
            "Add them, or name the text features of these annotations in --config.data.text_features."
        )
    return found


def _by_sentence(path: Path, entries: Mapping[str, Entry], wanted: Iterable[str]) -> Rows:
    if _VECTORS not in entries or path.suffix.lower() != ".npz":
        raise UserError(f"{path}: it holds {first_few(list(entries))}. {_TEXT.advice}")
    advice = "Save them as np.array(sentences, dtype=str)."
    with damage_errors(path, lambda cause: f"{path}: cannot read `{_SENTENCES}` ({cause}). {advice}"):
        with np.load(path) as arrays:
            texts = arrays[_SENTENCES]
        if texts.dtype.kind not in "SU" or texts.ndim != 1:
            raise UserError(f"{path}: `{_SENTENCES}` holds {texts.dtype} of shape {texts.shape}. {advice}")
        sentences = [as_one_word(text.decode() if isinstance(text, bytes) else text) for text in texts.tolist()]
    vectors = entries[_VECTORS].read()
    if len(vectors) != len(sentences):
        raise UserError(
            f"{path}: there are {len(sentences):,} sentences, but `{_VECTORS}` has the shape {vectors.shape}. "
            "It needs one row for each sentence."
        )
    return {
        sentence: _checked(vectors[row : row + 1], f"{path}, {_VECTORS}, row {row} (counting from 0)")
        for sentence, row in matches_among(sentences, wanted).items()
    }


def _queries(data: DataSettings, tests_only: bool) -> list[Query]:
    if data.dataset == "toy":
        return []
    if data.dataset == "custom":
        files = read_tables(data.annotations, data)
    else:
        files = list(read_benchmark(data.dataset, data.annotations, tests_only, data.swap_val_and_test).values())
    submitted = read_submitted(data.annotations).values() if data.dataset == "qvhighlights" else ()
    return [query for queries in (*(file.queries for file in files), *submitted) for query in queries]


def _ids_of(queries: Iterable[Query], wanted: Collection[str], path: Path, names: list[str]) -> dict[str, list[str]]:
    """Returns the ids of the queries that have each wanted sentence."""
    sentences: dict[str, str] = {}
    for query in (query for query in queries if query.qid is not None):
        sentence = as_one_word(query.sentence)
        if (first := sentences.setdefault(str(query.qid), sentence)) != sentence:
            raise UserError(
                f"{path} is read by query id, but the annotations give the id {query.qid} to both {first!r:.80} and "
                f"{sentence!r:.80}. Give each query an id of its own, across all splits."
            )
    if not sentences:
        raise UserError(
            f"{path} holds {first_few(names, 3) or 'nothing'}, which is read by query id, but the annotations have no "
            f"ids. Use annotations with a `qid`, such as Lighthouse's, or a .npz of `{_SENTENCES}` and `{_VECTORS}`."
        )
    ids = collections.defaultdict(list)
    for qid, sentence in sentences.items():
        if sentence in wanted:
            ids[sentence].append(qid)
    return dict(ids)


def _by_id(path: Path, entries: Mapping[str, Entry], ids: Mapping[str, Sequence[str]], is_shared: bool) -> Rows:
    """Queries with the same sentence share the first one's vector. The others show whether the ids are right."""
    found: Rows = {}
    first_of_width: dict[int, str] = {}
    disagreeing, repeats = [], 0
    for sentence, own in track(list(ids.items()), "Reading text features", "sentences"):
        for entry in (entries[name] for qid in own for name in (f"qid{qid}", qid) if name in entries):
            rows = entry.read()
            first_of_width.setdefault(rows.shape[1], entry.place)
            if len(first_of_width) > 1:
                widths = " and ".join(f"{place} has width {width}" for width, place in first_of_width.items())
                raise UserError(f"{widths}. Text features must all come from one encoder.")
            if is_shared and len(rows) > 1:
                raise UserError(
                    f"{entry.place} holds a sentence's tokens, whose mean does not lie in the space of the pictures. "
                    "Give each sentence's own vector, such as CLIP's projected pooler_output, or train a model "
                    "without --config.data.shared_space."
                )
            repeats += sentence in found
            if direction_of(found.setdefault(sentence, _checked(rows, entry.place))) @ direction_of(rows) < SAME_COSINE:
                disagreeing.append(f"{sentence!r:.60} (ids {first_few(own, 3)})")
    if disagreeing:
        examples = first_few(list(dict.fromkeys(disagreeing)), 2)
        if 2 * len(disagreeing) > repeats:
            raise UserError(
                f"{path}: the same sentence has different vectors, so these ids are of other labels: {examples}. Name "
                f"the text features of these annotations, or a .npz of `{_SENTENCES}` and `{_VECTORS}`."
            )
        _log.warning("%s: a few sentences have different vectors, and the first is taken: %s", path, examples)
    return found


def direction_of(rows: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, " width"]:
    # In float64, so that every machine rounds to the same float32, and finds the same fingerprint.
    vector = rows.mean(axis=0, dtype=np.float64)
    return vector / np.linalg.norm(vector)


def _checked(rows: Float[np.ndarray, "rows width"], place: str) -> Float[np.ndarray, "rows width"]:
    if rows.shape[1] == 1:
        raise UserError(f"{place}: this is a single number, not a vector. {_TEXT.advice}")
    if not rows.mean(axis=0, dtype=np.float64).any():
        raise UserError(f"{place}: the vector is all zeros, which says nothing. Compute it again.")
    return rows
