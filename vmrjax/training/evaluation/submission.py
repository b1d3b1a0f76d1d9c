"""Writes a submission to QVHighlights' challenge, whose test labels are hidden."""

import dataclasses
import functools
import io
import json
import logging
import zipfile
from collections.abc import Sequence

from vmrjax._support.errors import MachineError, UserError, first_few
from vmrjax._support.files import write_atomic
from vmrjax.config.loading import build_model
from vmrjax.config.settings import DataSettings
from vmrjax.data.annotations.submitted import FILES, read_submitted
from vmrjax.data.annotations.writing import written_id
from vmrjax.data.dataset import Provenance, Split
from vmrjax.data.features.source import open_features
from vmrjax.data.features.survey import survey
from vmrjax.inference.assembly import for_dataset
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.queries import Query
from vmrjax.storage.workdir import Workdir
from vmrjax.training.evaluation.results import Evaluation
from vmrjax.training.evaluation.words import with_new_vectors, with_new_words
from vmrjax.training.hosts import on_first

_ARCHIVE = "hl_submission.zip"
_COUNTED = 10

_log = logging.getLogger(__name__)


def submit(evaluation: Evaluation, out: Workdir) -> None:
    """On QVHighlights, writes the two files and their archive. A lack of test data costs the run only this."""
    data = evaluation.saved.run.settings.data
    if data.dataset != "qvhighlights":
        return
    try:
        queries = read_submitted(data.annotations)
        if lacking := [name for split, name in FILES.items() if split not in queries]:
            _log.info("For a submission, put %s beside the other annotations", " and ".join(lacking))
            return
        files = _answered(evaluation, queries)
    except MachineError:
        raise
    except UserError as error:
        _log.warning("There is no submission. %s Then `vmrjax evaluate --workdir=RUN --out=DIR` writes it", error)
        return
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, text in files.items():
            packed.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    for name, content in {**files, _ARCHIVE: archive.getvalue()}.items():
        on_first(write_atomic, out.submission / name, content)
    _log.info("The submission is %s/%s", out.submission.name, _ARCHIVE)


def _answered(evaluation: Evaluation, queries: dict[str, list[Query]]) -> dict[str, str]:
    saved, width = evaluation.saved, evaluation.dataset.feature_width
    data, watches = saved.run.settings.data, build_model(saved.run.settings).uses_video
    splits = {
        split: Split(
            _examples(own, data, width) if watches else tuple(map(Example.without_features, own)), Provenance("")
        )
        for split, own in queries.items()
    }
    dataset = dataclasses.replace(evaluation.dataset, splits=splits)
    if words := saved.vocabulary:
        if words.is_precomputed:
            words = with_new_vectors(words, dataset, data, {"data.text_features": data.text_features})
        else:
            words = with_new_words(words, saved.more_words, dataset, data, insist=False)
    predictor, files = for_dataset(saved._replace(vocabulary=words), dataset), {}
    for split, own in queries.items():
        answers = predictor.predict(splits[split].examples, "Submitting")
        records = (
            {"qid": written_id(query.qid or ""), "query": query.sentence, "vid": query.video}
            | {"pred_relevant_windows": moments[:_COUNTED], "pred_saliency_scores": saliency}
            for query, moments, saliency in zip(
                own, answers, predictor.saliency(splits[split].examples, answers), strict=True
            )
        )
        files[f"hl_{split}_submission.jsonl"] = "".join(json.dumps(record) + "\n" for record in records)
    return files


def _examples(queries: Sequence[Query], data: DataSettings, width: int) -> tuple[Example, ...]:
    if not data.features:
        raise UserError("It needs --config.data.features, which `vmrjax extract` can make.")
    source, names = open_features(data.features, data.unit_streams), sorted({query.video for query in queries})
    if missing := [name for name in names if name not in source]:
        raise UserError(
            f"{data.features}: no features for {len(missing):,} of its videos: {first_few(missing)}. Add them."
        )
    surveyed = survey(source, names)
    if surveyed.width != width:
        raise UserError(f"{source.place(names[0])} has width {surveyed.width}, and the others {width}. Replace it.")

    def video(query: Query) -> Video:
        read = functools.partial(source.read, query.video)
        return Video(query.video, query.duration or 0, surveyed.rows[query.video], read)

    return tuple(Example(video(query), query.sentence, ()) for query in queries)
