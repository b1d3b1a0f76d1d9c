"""Generated data and models that are small enough for any test."""

import functools
import json
import re
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

import vmrjax
from vmrjax.config.loading import build_model
from vmrjax.config.settings import Settings
from vmrjax.data.batches import make_batch
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.inputs.batches import PadShapes, Pool
from vmrjax.models.inputs.examples import Example, Video

ROOT = Path(__file__).parents[1]
WORDS = ("someone", "opens", "closes", "a", "the", "door", "window", "slowly")
SENTENCES = (
    "someone opens a door.",
    "Someone slowly closes the window.",
    "closes door",
    "someone opens the zzzzzzzzzzzz",
)
NETWORKS = [
    *(backbone + method for backbone in ("tcn", "cmi", "tan") for method in ("", "+dcm", "+dfm")),
    *("vslnet", "vslnet+dfm", "blind_tan", "robust", "moment_detr", "qd_detr"),
]
SMALL = {
    "model.width": 8,
    "model.members": 2,
    "model.clips": 8,
    "model.rows": 16,
    "model.text_layers": 1,
    "model.heads": 2,
    "model.character_width": 4,
    "model.feed_forward": 16,
    "model.encoder_layers": 1,
    "dcm.estimator_width": 8,
    "dfm.estimator_width": 8,
}


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *phrases):
        """A user's mistake: status 2, nothing on standard output, and a message with each phrase."""
        assert (self.status, self.out) == (2, ""), self.err
        message = self.err[self.err.index("Error: ") :]
        return all(str(phrase) in message for phrase in phrases)


def small_settings(name):
    config = vmrjax.load_config(name)
    return {key: value for key, value in SMALL.items() if key.split(".")[1] in config.get(key.split(".")[0], {})}


def small_config(name, overrides=None):
    return vmrjax.load_config(name, small_settings(name) | (overrides or {}))


class TinyFiles:
    """A dataset in Charades-CD's layout, with features and word vectors."""

    def __init__(self, root):
        self.annotations, self.features, self.words = root / "annotations", root / "features", root / "vectors.txt"
        self.annotations.mkdir(parents=True)
        self.features.mkdir()
        random = np.random.default_rng(0)
        self.words.write_text(
            "".join(f"{word} {' '.join(map(str, random.normal(size=6).round(3)))}\n" for word in WORDS)
        )
        for split, count in {"train": 8, "val": 3, "test_iid": 5, "test_ood": 4}.items():
            videos = {}
            for index in range(count):
                rows, sentences = int(random.integers(6, 40)), SENTENCES[: 1 + index % 4]
                starts = random.uniform(0, 0.6 * rows, len(sentences)).round(1)
                spans = [[start, round(start + 0.3 * rows, 1)] for start in starts]
                videos[f"{split}{index}"] = {"video_duration": rows + 0.25, "timestamps": spans, "sentences": sentences}
                np.save(self.features / f"{split}{index}.npy", random.normal(size=(rows, 5)).astype(np.float16))
            self.file(split).write_text(json.dumps(videos))

    def file(self, split):
        return self.annotations / f"charades_{split}.json"

    def read(self, split):
        return json.loads(self.file(split).read_text())

    def change(self, split, video, **fields):
        videos = self.read(split)
        videos[video] = videos.get(video, {}) | fields
        self.file(split).write_text(json.dumps(videos))

    def settings(self, model):
        places = {"data.annotations": self.annotations, "data.features": self.features, "data.words": self.words}
        training = {"train.batch_size": 4, "train.epochs": 2, "train.learning_rate": 1e-2, "train.log_every": 1}
        return small_settings(f"charades_cd:{model}") | places | training | {"evaluation.batch_size": 4}

    def config(self, model="cmi", overrides=None):
        return vmrjax.load_config(f"charades_cd:{model}", self.settings(model) | (overrides or {}))

    def command(self, workdir, *flags, model="cmi"):
        settings = [f"--config.{name}={value}" for name, value in self.settings(model).items()]
        return ["train", f"--config=charades_cd:{model}", f"--workdir={workdir}", *settings, *flags]


def example(sentence="someone opens a door", span=(2.0, 6.0), rows=12, name="video", seed=0):
    features = np.random.default_rng(seed).normal(size=(rows, 5)).astype(np.float32)
    return Example(Video(name, float(rows), rows, lambda: features), sentence, (span,))


def initialised(model, key, *inputs, **options):
    """`model.init`, with only the initialisers run, one by one. Models then share the code for each shape of weight."""
    traced, shapes = jax.make_jaxpr(functools.partial(model.init, **options), return_shape=True)(key, *inputs)
    needed, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    arrays = jax.core.eval_jaxpr(needed, traced.consts, key, *jax.tree.leaves(inputs))
    return jax.tree.structure(shapes).unflatten(map(jax.numpy.asarray, arrays))


class TinyModel:
    """A model with fresh weights, and a batch of three videos of different lengths."""

    def __init__(self, name, overrides=None, examples=None):
        self.config = small_config(f"charades_cd:{name}", overrides)
        vectors = np.random.default_rng(0).normal(size=(len(WORDS), 6)).astype(np.float32)
        self.vocabulary = Vocabulary(self.config.data.tokenizer, 128, WORDS, vectors, "acdelnoprsw")
        self.examples = examples or [
            example(sentence, (index + 0.5, index + 5.0), rows, f"video{rows}", seed=rows)
            for index, (sentence, rows) in enumerate(zip(SENTENCES, (9, 9, 30, 14), strict=True))
        ]
        self.model = build_model(Settings.of(self.config), self.vocabulary)
        self.pad_shapes = PadShapes.of(self.examples, self.vocabulary)
        self.batch = self.make_batch(self.examples)

    def make_batch(self, examples, seed=0):
        random = np.random.default_rng(seed)
        return make_batch(self.model, examples, random, Pool(self.examples), self.vocabulary, self.pad_shapes)

    @functools.cached_property
    def params(self):
        return initialised(self.model, jax.random.key(0, impl="philox4x32"), self.batch, method="objective")["params"]

    def call(self, method, *arguments):
        return jax.jit(functools.partial(self.model.apply, method=method))({"params": self.params}, *arguments)

    def outcome(self, batch=None):
        return jax.device_get(self.call("objective", batch or self.batch))

    def shapes(self):
        """The outcome's and the parameters' shapes, without running anything."""
        outcome, variables = jax.eval_shape(
            functools.partial(self.model.init_with_output, method="objective"), jax.random.key(0), self.batch
        )
        return outcome, variables["params"]


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def logged(workdir):
    """The lines of `train.jsonl`, but for their times."""
    return [{**line, "seconds": None} for line in read_lines(workdir / "train.jsonl")]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_run(found, expected):
    assert logged(found) == logged(expected)
    assert contents(found / "predictions") == contents(expected / "predictions")
    for name in ("validation.jsonl", "metrics.json"):
        assert (found / name).read_bytes() == (expected / name).read_bytes()


def code_block(page, containing):
    """The one Python block of a documentation page that has the given text."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = [block for block in blocks if containing in block]
    return block


def write_charades_sta(folder, lines, encoding="utf-8"):
    for split in ("train", "test"):
        (folder / f"charades_sta_{split}.txt").write_bytes(lines.encode(encoding))
        (folder / f"Charades_v1_{split}.csv").write_text('id,script,length\nAB1,"sits, then\nstands",30.5\n007,,12\n')
