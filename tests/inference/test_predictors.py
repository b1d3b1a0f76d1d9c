"""What every kind of `Predictor` promises, and what the wrappers add."""

import concurrent.futures
import dataclasses

import jax
import numpy as np
import pytest
from tiny import TinyModel, example

from vmrjax._support.sharding import make_mesh
from vmrjax.config.loading import build_model, preset
from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.answers import Match
from vmrjax.inference.network import CompiledNetwork, Network
from vmrjax.inference.predictor import FittedPrior, Wanted
from vmrjax.inference.presence import Calibration, Presence
from vmrjax.inference.routed import Routed
from vmrjax.inference.similarity import Similarity
from vmrjax.inference.windowed import Windowed
from vmrjax.models.inputs.windows import Windows

KINDS = ("network", "prior", "similarity", "windowed", "calibrated", "routed")
EXAMPLES = [example(rows=rows, name=f"video{rows}", seed=rows) for rows in (9, 14, 30)]


@pytest.fixture(scope="module")
def predictors():
    tiny, prior = TinyModel("cmi"), build_model(preset("toy:freq_prior"))
    compiled = CompiledNetwork(tiny.model, make_mesh(), count=5)
    network = Network(compiled, tiny.params, lambda _: tiny.vocabulary, tiny.pad_shapes, 4)
    windowed = Windowed(network, Windows(8), 0.5, 5)
    similarity = Similarity(lambda *_: np.eye(5, dtype=np.float32)[0])
    return {
        "network": network,
        "prior": FittedPrior(prior, prior.fit(tiny.examples), 5),
        "similarity": similarity,
        "routed": Routed(network, similarity, lambda sentence: "door" in sentence, False, similarity),
        "windowed": windowed,
        "calibrated": dataclasses.replace(windowed, calibrated=Presence(Calibration(1.0, 0.0), False, 30.0)),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_a_search_gives_the_answer_that_is_scored(predictors, kind):
    for asked, moments in zip(EXAMPLES, predictors[kind].predict(EXAMPLES), strict=True):
        matches = predictors[kind].find([as_encoded(asked)], asked.sentence, Wanted(5, in_pieces=True))
        np.testing.assert_allclose([match[1:] for match in matches], moments, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_no_video_gives_more_than_its_share(predictors, kind):
    videos = [as_encoded(asked) for asked in EXAMPLES]
    found = predictors[kind].find(videos, EXAMPLES[0].sentence, Wanted(5, per_video=1))
    assert sorted(match.video.name for match in found) == sorted(video.name for video in videos)


@pytest.mark.parametrize("kind", KINDS)
def test_it_cannot_be_changed_and_threads_share_it(predictors, kind):
    predictor = predictors[kind]
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(predictor, dataclasses.fields(predictor)[0].name, None)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda asked: predictor.predict([asked]), EXAMPLES * 4))
    assert together == [predictor.predict([asked]) for asked in EXAMPLES] * 4


def test_other_weights_leave_the_first_predictor_alone(predictors):
    first = predictors["windowed"]
    before = first.predict(EXAMPLES)
    second = first.with_params(jax.tree.map(lambda array: 2 * array, first.inner.params))
    assert second.inner.compiled is first.inner.compiled
    assert second.predict(EXAMPLES) != before == first.predict(EXAMPLES)


def as_encoded(asked):
    return EncodedVideo(asked.video.name, asked.video.duration, asked.video.read(), None)


def test_only_a_calibrated_one_gives_a_presence_which_more_footage_lowers(predictors):
    plain, calibrated = predictors["windowed"], predictors["calibrated"]
    answers, videos = plain.predict(EXAMPLES), [as_encoded(asked) for asked in EXAMPLES]
    best = [Match(videos[0], *answers[0][0])]
    assert plain.presence(EXAMPLES, answers) is plain.presence_in(videos, "", best) is None
    alone = calibrated.presence(EXAMPLES, answers)[0]
    assert calibrated.presence_in(videos * 9, "", best) < calibrated.presence_in(videos[:1], "", best) == alone
    unsure, (strong,) = (one.search(videos[:1], EXAMPLES[0].sentence, 1) for one in (plain, calibrated))
    assert (unsure[0].strength, strong.strength, strong.is_faint) == (None, pytest.approx(alone), False)


def test_a_routed_one_leaves_unlike_sentences_and_the_choice_of_videos_to_the_untrained_search(predictors):
    routed, trained, untrained = predictors["routed"], predictors["network"], predictors["similarity"]
    unlike = [dataclasses.replace(asked, sentence="a zebra") for asked in EXAMPLES]
    assert routed.predict([*unlike, *EXAMPLES]) == untrained.predict(unlike) + trained.predict(EXAMPLES)
    videos, sentence = [as_encoded(asked) for asked in EXAMPLES], EXAMPLES[0].sentence
    assert routed.search(videos, "a zebra", 4) == untrained.search(videos, "a zebra", 4)
    found, chosen = routed.search(videos, sentence, 4), untrained.search(videos, sentence, 4)
    assert [(one.video, one.score) for one in found] == [(one.video, one.score) for one in chosen]
    assert found[0][1:3] == trained.search([found[0].video], sentence, 1)[0][1:3] != chosen[0][1:3]
    assert dataclasses.replace(routed, chooses_videos=True).search(videos, sentence, 4) == trained.search(
        videos, sentence, 4
    )
