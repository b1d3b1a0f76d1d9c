"""How often a run on Charades-CD's real CLIP features rejects Moment of Untruth's queries, which are not there."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import vmrjax
from vmrjax._support.progress import track
from vmrjax.models.inputs.examples import gist_of
from vmrjax.ops.queries import Query
from vmrjax.video.encoders.encoder import Encoder

HALVES = {"about other things": "charades_ood_neg_test.jsonl", "from Charades": "charades_id_neg_test.jsonl"}


def absent_queries(data: Path, half: str, videos: set[str]) -> list[dict]:
    lines = (data / "charades_absent" / HALVES[half]).read_text("utf-8").splitlines()
    return [row for row in map(json.loads, lines) if row["vid"] in videos]


def with_more_sentences(data: Path, sentences: Sequence[str], out: Path) -> Path:
    """Writes the text features with these sentences added, from the tower that made the others."""
    with np.load(out if out.exists() else data / "charades_clip_text.npz") as stored:
        said, vectors = stored["sentences"].tolist(), list(stored["vectors"])
    known = set(map(gist_of, said))
    new = list({gist_of(one): one for one in sentences if gist_of(one) not in known}.values())
    if new or not out.exists():
        encoder = Encoder("xclip-text", may_download=True)
        vectors += [encoder.encode_sentence(one) for one in track(new, "Encoding", "sentences")]
        np.savez(out, sentences=[*said, *new], vectors=np.array(vectors, np.float32))
    return out


def rejection(run: Path, data: Path, present: Sequence[Query], half: str, folder: Path) -> dict[str, float]:
    """Returns the run's figures on the present queries together with the absent ones on the same videos."""
    return vmrjax.evaluate(run, labelled(data, {"test": present}, half, folder / HALVES[half]))["test"]


def labelled(data: Path, splits: Mapping[str, Sequence[Query]], half: str, labels: Path, every: int = 1) -> dict:
    """Writes the queries, and every so many of the absent ones on their videos. Returns the settings that read them."""
    rows = []
    for split, present in splits.items():
        durations = {query.video: query.duration for query in present}
        own = [(one.video, one.sentence, one.spans) for one in present]
        own += [(row["vid"], row["query"], ()) for row in absent_queries(data, half, set(durations))[::every]]
        rows += [
            {"vid": video, "query": sentence, "relevant_windows": spans, "duration": durations[video], "split": split}
            for video, sentence, spans in own
        ]
    labels.write_text("".join(json.dumps(row) + "\n" for row in rows))
    text = with_more_sentences(data, [row["query"] for row in rows], labels.with_name("text_features.npz"))
    return {"data.dataset": "custom", "data.annotations": labels, "data.text_features": text}
