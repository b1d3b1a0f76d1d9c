"""A model in a folder of its own, which needs neither its run nor its data."""

import dataclasses
import json
import logging
import os
import re
from pathlib import Path

from vmrjax import __version__
from vmrjax._support.errors import UserError, check_format, damage_errors, file_errors
from vmrjax._support.files import file_digest, new_folder, write_atomic
from vmrjax.data.text.vocabulary import read_vocabulary, write_vocabulary
from vmrjax.data.training_videos import TrainingVideos
from vmrjax.inference.record import SavedModel
from vmrjax.inference.streams import listed
from vmrjax.storage.migrations.runs import FORMAT, record_of
from vmrjax.storage.prototypes import read_prototypes, write_prototypes
from vmrjax.storage.results import Results, results_table
from vmrjax.storage.trees import files_below, read_tree, write_tree
from vmrjax.storage.workdir import Workdir

_ABOUT = "export.json"
_PARAMS = "params"
_CARD = "README.md"
_STABLEHLO = "model.stablehlo"
_VOCABULARIES = {"vocabulary": "vocabulary.npz", "more_words": "more_words.npz"}
_ADVICE = "Copy the export again, or make a new one."

_log = logging.getLogger(__name__)


def export(workdir: str | os.PathLike[str], out: str | os.PathLike[str], *, stablehlo: bool = False) -> Path:
    """Writes a run's best checkpoint, and all else that it needs to answer, into a new folder. Returns that folder."""
    folder = Workdir(workdir)
    saved = folder.read_model()
    if not folder.is_finished:
        _log.warning("%s is not finished. Its best checkpoint so far, of step %d, is exported", workdir, saved.step)
    if saved.vocabulary and saved.vocabulary.is_from_a_file:
        saved = saved._replace(more_words=saved.vocabulary.more_words_or_none(saved.run.settings.data.words))
    if saved.vocabulary and saved.vocabulary.is_precomputed:
        count = f"{len(saved.vocabulary.words):,}"
        _log.warning("The export holds the data's %s sentences, since it has no encoder to read others", count)
    return write_export(saved, folder.read_metrics() if folder.is_finished else {}, Path(out), stablehlo)


def write_export(saved: SavedModel, metrics: Results, out: Path, stablehlo: bool) -> Path:
    out = out.expanduser()
    saved = _without_traces(saved)
    with new_folder(out, "the export") as folder:
        inputs = None
        if stablehlo:
            from vmrjax.storage.stablehlo import to_stablehlo

            content, inputs = to_stablehlo(saved)
            write_atomic(folder / _STABLEHLO, content)
        write_tree(folder / _PARAMS, saved.params)
        for field, name in _VOCABULARIES.items():
            if vocabulary := getattr(saved, field):
                write_vocabulary(folder / name, vocabulary)
        if saved.prototypes:
            write_prototypes(folder, saved.prototypes)
        about = {
            "format": FORMAT,
            "vmrjax": __version__,
            "config": saved.run.settings.as_stored(),
            "run": saved.run.stored_facts(),
            "fingerprints": saved.run.fingerprints,
            "step": saved.step,
            "metrics": metrics,
            "files": {name: file_digest(path) for name, path in files_below(folder).items() if name != _STABLEHLO},
            "training_videos": sorted(saved.training_videos),
            "seen_videos": saved.seen.contents,
        }
        write_atomic(folder / _ABOUT, json.dumps(about, indent=2) + "\n")
        write_atomic(folder / _CARD, _model_card(saved, metrics, inputs))
    return out


def read_model(place: str | os.PathLike[str]) -> SavedModel:
    """Reads an export, or the best checkpoint of a work directory."""
    folder = Workdir(place)
    if (about := folder.path / _ABOUT).exists():
        with damage_errors(folder.path, lambda cause: f"{about}: the export is damaged ({cause}). {_ADVICE}"):
            return _read_export(folder.path)
    if (folder.path / _PARAMS).exists() and not folder.has_run:
        raise UserError(f"{about}: the export is damaged: this file is missing. {_ADVICE}")
    if not folder.has_run:
        raise UserError(
            f"{folder.path}: no export or run there: it has neither {_ABOUT} nor config.json. "
            "Name a folder that `vmrjax export` or `vmrjax train` wrote."
        )
    return folder.read_model()


def _without_traces(saved: SavedModel) -> SavedModel:
    """Removes every path of this machine, and every sentence of the data that an encoder can read again."""
    settings, vocabulary = saved.run.settings, saved.vocabulary
    places = dict.fromkeys(("init_from", "data.annotations", "data.wrong_answers", "data.features", "data.videos"), "")
    for name in ("data.words", "data.encoder", "data.text_features"):
        value = settings.flat()[name]
        places[name] = Path(value).name if Path(value).is_absolute() else value
    if vocabulary and vocabulary.encoder and not vocabulary.is_precomputed:
        vocabulary = vocabulary.only(())
    run = dataclasses.replace(saved.run, settings=settings.overridden(places), tfds_name=None)
    return saved._replace(run=run, vocabulary=vocabulary)


def _model_card(saved: SavedModel, metrics: Results, stablehlo_inputs: str | None) -> str:
    """Returns the export's README, which says what the model saw, how well it did, and what it must be given."""
    run, settings, vocabulary = saved.run, saved.run.settings, saved.vocabulary
    facts = {"Data": f"{settings.data.dataset}, {len(saved.training_videos):,} training videos"}
    if run.steps is None:
        facts["Data"] = f"not recorded: this is an official PyTorch checkpoint, with the {settings.data.dataset} preset"
    elif run.steps:
        facts["Checkpoint"] = f"step {saved.step} of {run.steps}, chosen on {run.chosen_on}; seed {settings.seed}"
    if run.feature_width:
        facts["Features"] = f"width {run.feature_width}, by {run.origin or 'an encoder that is not recorded'}"
    if run.streams:
        facts["Streams"] = listed(run.streams) + ("; each scaled to length 1" if settings.data.unit_streams else "")
    if vocabulary:
        count = len(vocabulary.words) + (len(saved.more_words.words) if saved.more_words else 0)
        facts["Words"] = f"{count:,} ({settings.data.words})"
        if vocabulary.is_precomputed:
            facts["Words"] = f"{count:,} whole sentences ({settings.data.text_features}); others need their --encoder"
        elif vocabulary.encoder:
            facts["Words"] = f"whole sentences, read by {settings.data.encoder}"
    if saved.prototypes:
        facts["Prototypes"] = f"of {len(saved.prototypes.sentences):,} sentences that recur among the labels"
    if run.typical_seconds:
        windows = f", in windows of {run.window_seconds:g} s" if run.window_seconds else ""
        facts["Videos"] = f"typically {run.typical_seconds:.0f} s{windows}"
    parts = [
        f"# {settings.model.name}",
        "A vmrjax model. Given a video and a sentence, it returns the start and the end of the moment described.",
        _verbatim("\n".join(f"{label:<12}{fact}" for label, fact in facts.items())),
        _verbatim('vmrjax predict --model=THIS_FOLDER --video=FILE --query="SENTENCE"'),
        "## Metrics",
        _verbatim(results_table(metrics)) if metrics else "None were measured. `vmrjax evaluate --model` does so.",
        "It knows only the kind of videos and sentences that it was trained on, and does not hear speech. "
        "The licences of that data and of the word vectors may bind these files.",
    ]
    if stablehlo_inputs:
        parts += [
            "## StableHLO",
            "`jax.export.deserialize` reads `model.stablehlo`, which holds the weights. Its `call` takes these arrays "
            "as one dictionary. It returns `spans`, as shares of the video's duration, and `scores`, best first."
            + (" It is the network alone, without the prototypes." if saved.prototypes else ""),
            _verbatim(stablehlo_inputs),
        ]
    return "\n\n".join(parts) + "\n"


def _verbatim(text: str) -> str:
    """Returns the text as a Markdown code block, which no backticks in a file's name can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _read_export(folder: Path) -> SavedModel:
    about = json.loads((folder / _ABOUT).read_bytes())
    check_format(folder / _ABOUT, about["format"], FORMAT)
    run = record_of(about, about["config"])
    present = files_below(folder)
    for name, digest in about["files"].items():
        with file_errors(folder / name, "read the export"):
            is_whole = name in present and file_digest(present[name]) == digest
        if not is_whole:
            fault = "has changed or is cut short" if name in present else "is missing"
            raise UserError(f"{folder / name}: the export is damaged: this file {fault}. {_ADVICE}")
    vocabulary, more_words = (
        read_vocabulary(folder / name, run.settings.data, _ADVICE) if name in about["files"] else None
        for name in _VOCABULARIES.values()
    )
    own = frozenset(about["training_videos"])
    seen = TrainingVideos(about.get("seen_videos", dict.fromkeys(own, "")))
    prototypes = read_prototypes(folder, _ADVICE) if run.uses_prototypes else None
    return SavedModel(run, read_tree(folder / _PARAMS), vocabulary, about["step"], own, seen, more_words, prototypes)
