"""The decoder of zero-shot search, and decoding by expected IoU."""

import itertools

import jax
import numpy as np
import pytest
from scipy.signal import lfilter

from vmrjax.ops.decoder import Decoder
from vmrjax.ops.evidence import ACTION, Weights, cues_of, likeness_of, row_evidence
from vmrjax.ops.expected_iou import best_by_expected_iou
from vmrjax.ops.resampling import unit_rows
from vmrjax.ops.spans import iou

WIDTH = 32


def one_shot(random, rows):
    """Rows that drift about one picture."""
    return 5 + lfilter([1], [1, -0.8], random.normal(size=(rows + 20, WIDTH)), axis=0)[20:]


def spans_in(rows, query, decoder=None, row_seconds=1.0):
    directions = unit_rows(rows)
    cues = cues_of(directions[None], np.ones((1, len(rows)), bool))
    return (decoder or Decoder()).spans(directions @ query, directions, cues, row_seconds)


@pytest.mark.parametrize(
    ("length", "others"), [(3, [3] * 3), (3, [30] * 4), (8, [8] * 3), (50, [50] * 3), (5, [30] * 120), (300, [40] * 9)]
)
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_a_clear_scene_is_found_exactly_wherever_it_lies_and_however_long_it_is(length, others, place):
    random, at = np.random.default_rng(0), round(place * len(others))
    lengths = [*others[:at], length, *others[at:]]
    scenes = random.normal(size=(len(lengths), 256))
    rows = np.repeat(scenes, lengths, axis=0) + random.normal(0, 0.15, (sum(lengths), 256))
    assert next(spans_in(rows, scenes[at])) == (sum(others[:at]), sum(others[:at]) + length)


@pytest.mark.parametrize("rate", [1, 3])
def test_a_soft_action_inside_one_shot_is_found_whatever_the_encoders_scale(rate):
    random, hits = np.random.default_rng(0), []
    for first in random.integers(0, 22, 40):
        rows, query = one_shot(random, 30 * rate), np.eye(WIDTH)[0]
        rows[first * rate : (first + 8) * rate, 0] += 4 * np.hanning(8 * rate + 4)[2:-2] + 1
        found = next(spans_in(rows, query, row_seconds=1 / rate))
        assert next(spans_in(rows, 0.01 * query, row_seconds=1 / rate)) == found
        hits.append(iou(np.array(found) / rate, (first, first + 8)) > 0.5)
    assert np.mean(hits) > 0.7


@pytest.mark.parametrize("in_front", [True, False])
def test_an_action_is_found_inside_the_one_long_shot_that_stands_out(in_front):
    random, hits = np.random.default_rng(0), {True: [], False: []}
    for first in random.integers(0, 22, 40):
        rows, other = one_shot(random, 30), random.normal(size=(10, WIDTH))
        rows[first : first + 8, 0] += 4 * np.hanning(12)[2:-2] + 1
        rows, first = (np.vstack([other, rows]), first + 10) if in_front else (np.vstack([rows, other]), first)
        for by_shots, own in hits.items():
            found = next(spans_in(rows, np.eye(WIDTH)[0] + 0.1, Decoder(by_shots=by_shots)))
            own.append(iou(found, (first, first + 8)) > 0.5)
    assert np.mean(hits[True]) > 0.7 > 0.2 > np.mean(hits[False])


def test_scenes_that_all_stand_out_from_what_is_in_front_are_still_told_apart():
    random, hits = np.random.default_rng(0), []
    for at in list(range(5)) * 6:
        scenes, alike = random.normal(size=(5, 256)), random.normal(size=256)
        rows = np.repeat(scenes + alike, 12, axis=0) + random.normal(0, 0.15, (60, 256))
        found = next(spans_in(np.vstack([random.normal(size=(15, 256)), rows]), 5 * alike + scenes[at]))
        hits.append(found == (15 + 12 * at, 27 + 12 * at))
    assert np.mean(hits) > 0.75


def test_a_short_scene_that_matches_faintly_is_often_answered_from_cut_to_cut():
    random, hits = np.random.default_rng(0), []
    for at in list(range(5)) * 20:
        scenes = random.normal(size=(5, 256))
        scenes[:, 0] = 0.9 * (np.arange(5) == at)
        rows = np.repeat(scenes, 6, axis=0) + random.normal(0, 0.3, (30, 256))
        hits.append(next(spans_in(rows, np.eye(256)[0])) == (6 * at, 6 * at + 6))
    assert np.mean(hits) > 0.4


def test_of_two_stretches_that_match_alike_the_one_in_which_things_move_is_the_answer():
    random, hits = np.random.default_rng(0), {7: [], 0: []}
    for still, moving in [(4, 24), (24, 4)] * 20:
        rows = 5 + random.normal(0, 0.3, (36, WIDTH))
        rows[moving : moving + 8, 1:] += np.linspace(-1, 1, 8)[:, None] * random.normal(size=WIDTH - 1)
        for first in (still, moving):
            rows[first : first + 8, 0] += 0.6
        for weight, own in hits.items():
            found = next(spans_in(rows, np.eye(WIDTH)[0], Decoder(action=ACTION._replace(variety=weight))))
            own.append(iou(found, (moving, moving + 8)) > 0.5)
    assert np.mean(hits[7]) > 0.85 > 0.65 > np.mean(hits[0])


def test_the_hump_centres_an_answer_on_an_action_that_rises_and_falls():
    random, errors = np.random.default_rng(0), {ACTION.hump: [], 0: []}
    for first in random.integers(0, 22, 200):
        rows = one_shot(random, 30)
        rows[first : first + 8, 0] += 8 * np.hanning(8)
        for weight, own in errors.items():
            found = next(spans_in(rows, np.eye(WIDTH)[0], Decoder(action=ACTION._replace(hump=weight))))
            own.append(abs(np.mean(found) - (first + 4)))
    assert np.mean(errors[ACTION.hump]) < 0.8 * np.mean(errors[0])


@pytest.mark.parametrize("length", [4, 8, 40])
def test_a_clear_match_before_a_fixed_camera_is_not_drawn_to_its_edges_or_to_motion(length):
    """Its steps are too small to be cuts, and a span across one of them has more variety than the match has."""
    random = np.random.default_rng(0)
    rows = 5 + random.normal(0, 0.05, (600, WIDTH))
    rows[100:108, 1:] += random.normal(size=(8, WIDTH - 1))
    rows[300 : 300 + length] += np.r_[3, random.normal(size=WIDTH - 1)]
    assert iou(next(spans_in(rows, np.eye(WIDTH)[0])), (300, 300 + length)) > 0.75


def test_with_nothing_to_find_the_ends_are_neither_sought_nor_shunned():
    """Even has two senses: all starts alike, which covers the ends least, and all rows covered alike."""
    random, covered, fair = np.random.default_rng(0), np.zeros(30), np.zeros(30)
    for _ in range(500):
        first, stop = next(spans_in(one_shot(random, 30), random.normal(size=WIDTH)))
        covered[first:stop] += 1
        starts = 31 - (stop - first)
        fair += np.convolve(np.ones(starts) / starts, np.ones(stop - first))
    for end in (slice(6), slice(-6, None)):
        assert fair[end].mean() < covered[end].mean() < covered.mean()


@pytest.mark.parametrize("rows", [1, 2, 7, 90])
@pytest.mark.parametrize("row_seconds", [0.25, 1, 100])
def test_the_spans_share_out_the_whole_video(rows, row_seconds):
    random = np.random.default_rng(0)
    spans = sorted(spans_in(one_shot(random, rows), random.normal(size=WIDTH), row_seconds=row_seconds))
    assert [row for span in spans for row in range(*span)] == list(range(rows))


def test_the_prior_on_length_is_a_setting():
    def median_length(decoder):
        random = np.random.default_rng(0)
        found = (next(spans_in(one_shot(random, 60), random.normal(size=WIDTH), decoder)) for _ in range(30))
        return np.median([stop - first for first, stop in found])

    assert median_length(Decoder(3)) < median_length(Decoder(8)) < median_length(Decoder(20))


def test_padding_and_jax_change_no_evidence():
    directions = unit_rows(one_shot(np.random.default_rng(0), 20)).astype(np.float32)

    def evidence(rows, mask):
        return row_evidence(likeness_of(rows[..., 0], cues_of(rows, mask), mask, Weights()), mask, Weights())

    padded = jax.jit(evidence)(np.pad(directions, ((0, 9), (0, 0)))[None], np.arange(29)[None] < 20)
    np.testing.assert_allclose(padded[:, :20], evidence(directions[None], np.ones((1, 20), bool)), atol=5e-3)


def test_expected_iou_prefers_the_span_that_many_agree_with_to_the_single_likeliest():
    edges = np.array([[20, 22], [0, 8], [1, 9], [2, 10], [5, 6]])
    logits = np.array([0.5, 0, 0, 0, -np.inf])
    assert best_by_expected_iou(edges[None], logits[None]).tolist() == [[1, 9]]
    spans, logits = np.array(list(itertools.combinations(range(9), 2))), np.random.default_rng(0).normal(size=36)
    expected = [np.average(iou(span, spans), weights=np.exp(logits)) for span in spans]
    assert jax.jit(best_by_expected_iou)(spans[None], logits[None])[0].tolist() == spans[np.argmax(expected)].tolist()
