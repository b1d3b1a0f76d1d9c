"""The tensors and the options in Lighthouse's checkpoints of Moment-DETR and QD-DETR, and in Moment-DETR's own."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax.inference.streams import FeatureSet
from vmrjax.models.base.detr import ALL_CLIPS
from vmrjax.storage.official.tensors import WIDTH, WORDS, Layout, Size, Tensor, count_layers, dense, norm

MODELS = ("moment_detr", "qd_detr")
_OPTIONS = {"nheads": "model.heads", "clip_length": "model.clip_seconds", "max_v_l": "model.max_clips"}
_OPTIONS |= {"max_q_l": "data.max_words"}
_VARIANTS = {"a_feat_dim": "audio", "use_txt_pos": "positions of words", "pre_norm": "norms before its layers"}
_CLIP, _SLOWFAST = 512, 2304
_HIDDEN, _SLOTS = Size("feed_forward"), Size("slots")
_PROJECTIONS = {
    **{"sa_qcontent": "own_query", "sa_qpos": "own_query_place", "sa_kcontent": "own_key"},
    **{"sa_kpos": "own_key_place", "sa_v": "own_value", "ca_qcontent": "query", "ca_qpos": "query_place"},
    **{"ca_qpos_sine": "query_focus", "ca_kcontent": "key", "ca_kpos": "key_place", "ca_v": "value"},
}


def detr_layout(names: Collection[str]) -> Layout:
    is_qd = any(name.startswith(("transformer.t2v_encoder.", "global_rep_")) for name in names)
    encoders, decoders = (
        count_layers(names, rf"transformer\.{side}\.layers\.(\d{{1,2}})\.") or 1 for side in ("encoder", "decoder")
    )
    tensors = [
        *_projection("input_vid_proj", "backbone/clip_projection", Size("feature_width", plus=2)),
        *_projection("input_txt_proj", "backbone/word_projection", WORDS),
        *dense("class_embed", "backbone/class_head", outputs=2),
        *_mlp("span_embed", "backbone/span_head", 3, 2),
        *norm("transformer.decoder.norm", "backbone/decoder/norm"),
        Tensor("query_embed.weight", (_SLOTS, 2 if is_qd else WIDTH), "backbone/decoder/slots", np.asarray),
        # These are stored, and never used.
        *(tensor._replace(ours=None) for tensor in norm("txt_position_embed.LayerNorm", "")),
        Tensor("txt_position_embed.position_embeddings.weight", (Size("word_positions"), WIDTH), None),
    ]
    for layer in range(encoders):
        theirs = f"transformer.encoder.layers.{layer}"
        tensors += _layer(theirs, f"backbone/encoder/{{}}_{layer}", {"self_attn": "attention"}, is_qd)
        if is_qd:
            tensors += _layer(
                theirs.replace("encoder", "t2v_encoder"), f"backbone/{{}}_{layer}", {"self_attn": "reading"}, True
            )
    tensors += _of_qd_detr(decoders) if is_qd else _of_moment_detr(decoders)
    return Layout(MODELS[is_qd], tensors, {"encoder_layers": encoders, "decoder_layers": decoders})


def check_options(options: Mapping[str, Any], place: str) -> None:
    if (model := options.get("model_name") or MODELS[0]) not in MODELS:
        raise UserError(f"{place}: this is a checkpoint of {model!s:.40}. vmrjax has {' and '.join(MODELS)}.")
    if used := [meaning for name, meaning in _VARIANTS.items() if options.get(name)]:
        raise UserError(f"{place}: this model was trained with {used[0]}, which vmrjax's has not. Use one without.")


def settings_in(options: Mapping[str, Any], feature_width: int) -> dict[str, Any]:
    """Returns what the tensors cannot tell. Lighthouse writes −1 for no limit."""
    found = {ours: options[theirs] for theirs, ours in _OPTIONS.items() if type(options.get(theirs)) in (int, float)}
    unlimited = {"model.max_clips": ALL_CLIPS, "data.max_words": 100}
    found |= {name: most for name, most in unlimited.items() if found.get(name) == -1}
    unit_clips, unit_tokens = (not options.get(name) for name in ("no_norm_vfeat", "no_norm_tfeat"))
    streams = len(folders_in(options, feature_width)) or (2 if feature_width == _CLIP + _SLOWFAST else 1)
    return found | {"model.unit_clips": unit_clips, "model.unit_tokens": unit_tokens, "model.streams": streams}


def folders_in(options: Mapping[str, Any], feature_width: int) -> list[str]:
    """Returns the folders of the video features, in the order in which training joined them."""
    if isinstance(folders := options.get("v_feat_dirs"), list | tuple) and folders:
        return list(map(str, folders))
    is_from_lighthouse = "model_name" in options
    return ["clip", "slowfast"] if is_from_lighthouse and feature_width == _CLIP + _SLOWFAST else []


def streams_of(folders: Sequence[str], feature_width: int, place: object) -> tuple[FeatureSet, ...]:
    """Returns the streams if there are several. Only CLIP's and SlowFast's widths are known without their files."""
    # This kind of path takes either slash.
    names = [PureWindowsPath(folder).name for folder in folders]
    is_usual = feature_width == _CLIP + _SLOWFAST
    if is_usual and not names:
        raise UserError(
            f"{place}: it does not say in which order CLIP's and SlowFast's features were joined. For Lighthouse's, "
            "pass --config.data.features=clip,slowfast, and for Moment-DETR's or QD-DETR's own, slowfast,clip."
        )
    for texts in (names, folders):
        are_slowfast = ["slowfast" in text.casefold() for text in texts]
        if is_usual and sorted(are_slowfast) == [False, True]:
            return tuple(map(FeatureSet, names, (_SLOWFAST if is_slowfast else _CLIP for is_slowfast in are_slowfast)))
    return tuple(map(FeatureSet, names)) if len(names) > 1 else ()


def _of_moment_detr(decoders: int) -> Iterator[Tensor]:
    yield from dense("saliency_proj", "backbone/saliency", outputs=1)
    for layer in range(decoders):
        attentions = {"self_attn": "attention", "multihead_attn": "reading"}
        yield from _layer(f"transformer.decoder.layers.{layer}", f"backbone/decoder/{{}}_{layer}", attentions, False)


def _of_qd_detr(decoders: int) -> Iterator[Tensor]:
    yield Tensor("global_rep_token", (WIDTH,), "backbone/token")
    yield Tensor("global_rep_pos", (WIDTH,), "backbone/token_position")
    yield from dense("saliency_proj1", "backbone/clip_saliency")
    yield from dense("saliency_proj2", "backbone/token_saliency")
    theirs, ours = "transformer.decoder", "backbone/decoder"
    yield from _mlp(f"{theirs}.ref_point_head", f"{ours}/anchor_place", 2, WIDTH)
    yield from _mlp(f"{theirs}.query_scale", f"{ours}/anchor_scale", 2, WIDTH)
    yield from _mlp(f"{theirs}.ref_anchor_head", f"{ours}/anchor_width", 2, 1)
    yield from _mlp(f"{theirs}.bbox_embed", f"{ours}/anchor_move", 3, 2)
    for layer in range(decoders):
        their_layer, our_layer = f"{theirs}.layers.{layer}", f"{ours}/layer_{layer}/{{}}"
        yield from _layer(their_layer, our_layer, {"self_attn": "attention", "cross_attn": "reading"}, True, False)
        for their_name, our_name in _PROJECTIONS.items():
            if not (layer and their_name == "ca_qpos"):
                yield from dense(f"{their_layer}.{their_name}_proj", our_layer.format(our_name))


def _layer(
    theirs: str, ours: str, attentions: Mapping[str, str], has_slope: bool, projects: bool = True
) -> Iterator[Tensor]:
    """`ours` has a gap for each part's name."""
    for their_name, our_name in attentions.items():
        yield from dense(f"{theirs}.{their_name}.out_proj", f"{ours.format(our_name)}/output")
        if projects:
            yield from _thirds(f"{theirs}.{their_name}.in_proj", ours.format(our_name))
    for number, part in enumerate([*attentions.values(), "feed_forward"], 1):
        yield from norm(f"{theirs}.norm{number}", ours.format(f"{part}_norm"))
    forward = ours.format("feed_forward")
    yield from dense(f"{theirs}.linear1", f"{forward}/hidden", outputs=_HIDDEN)
    yield from dense(f"{theirs}.linear2", f"{forward}/output", inputs=_HIDDEN)
    if has_slope:
        yield Tensor(f"{theirs}.activation.weight", (1,), f"{forward}/slope")


def _thirds(theirs: str, ours: str) -> Iterator[Tensor]:
    for index, name in enumerate(("query", "key", "value")):

        def third(array: np.ndarray, index: int = index) -> np.ndarray:
            return np.split(array, 3)[index].T

        yield Tensor(f"{theirs}_weight", (Size("width", 3), WIDTH), f"{ours}/{name}/kernel", third)
        yield Tensor(f"{theirs}_bias", (Size("width", 3),), f"{ours}/{name}/bias", third)


def _projection(theirs: str, ours: str, inputs: Size) -> Iterator[Tensor]:
    for layer, width in enumerate((inputs, WIDTH)):
        yield from norm(f"{theirs}.{layer}.LayerNorm", f"{ours}/norm_{layer}", width)
        yield from dense(f"{theirs}.{layer}.net.1", f"{ours}/layer_{layer}", inputs=width)


def _mlp(theirs: str, ours: str, layers: int, outputs: Size | int) -> Iterator[Tensor]:
    for layer in range(layers):
        yield from dense(
            f"{theirs}.layers.{layer}", f"{ours}/layer_{layer}", outputs=WIDTH if layer < layers - 1 else outputs
        )
