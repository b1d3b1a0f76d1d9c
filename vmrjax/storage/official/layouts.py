"""The tensors of each official PyTorch model: their names, their shapes, and where they go in ours."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from vmrjax.models.vslnet import CHARACTER_FILTERS, DEPTHWISE_KERNEL, ENCODER_CONVOLUTIONS
from vmrjax.ops.grid import Grid
from vmrjax.storage.official.detr import detr_layout
from vmrjax.storage.official.tensors import (
    FEATURES,
    KERNEL,
    WIDTH,
    WORDS,
    Layout,
    Size,
    Tensor,
    as_matrix,
    count_layers,
    dense,
    norm,
    with_bias,
)

_SENTENCE_LAYERS = 3


def layout_of(names: Collection[str]) -> Layout | None:
    """Returns the layout of the model that most of the names belong to, or None if none does."""
    families = {
        _dcm: ("TCN.", "featpool.", "query."),
        _tan: ("frame_layer.", "prop_layer.", "fusion_layer.", "map_layer.", "pred_layer."),
        _vslnet: ("embedding_net.", "video_affine.", "feature_encoder.", "cq_", "highlight_layer.", "predictor."),
        detr_layout: ("transformer.", "input_vid_proj.", "input_txt_proj."),
    }
    votes = {family: sum(name.startswith(prefixes) for name in names) for family, prefixes in families.items()}
    best = max(votes, key=votes.__getitem__)
    return best(names) if votes[best] else None


def _dcm(names: Collection[str]) -> Layout:
    with_dcm = any(name.startswith(("TCN.BD_Adjust_Att.", "TCN.conv_pos.")) for name in names)
    uses_video = with_dcm or any(name.startswith("featpool.") for name in names)
    layers = 3
    tensors = [
        *_sentence_lstms("query.lstm"),
        *dense("TCN.conv", "methods_dcm/content" if with_dcm else "backbone/cell_projection", unit_axes=2),
        *dense("TCN.fc", "backbone/query_projection"),
        *(tensor for layer in range(layers) for tensor in _convolution(f"TCN.conv2d_{layer + 1}", layer)),
        *dense("TCN.conv_res", "backbone/residual", unit_axes=2),
        Tensor("TCN.pred_weight", (1, WIDTH), "backbone/logit/kernel"),
    ]
    if uses_video:
        tensors += dense("featpool.conv", "backbone/clip_projection", inputs=FEATURES, unit_axes=1)
    if with_dcm:
        tensors += [
            *dense("TCN.conv_pos", "methods_dcm/location", unit_axes=2),
            *dense("TCN.Q", "methods_dcm/from_query"),
            *dense("TCN.M", "methods_dcm/from_content", unit_axes=2),
            *dense("TCN.BD_Adjust_Att.fc_qry", "methods_dcm/attention_query")[:1],
            *dense("TCN.BD_Adjust_Att.fc_key", "methods_dcm/attention_key")[:1],
            *dense("TCN.BD_Adjust_Att.fc_value", "methods_dcm/attention_value"),
        ]
    return Layout("tcn+dcm" if with_dcm else "tcn" if uses_video else "blind_tan", tensors, {"layers": layers})


def _tan(names: Collection[str]) -> Layout:
    layers = count_layers(names, r"map_layer\.convs\.(\d{1,2})\.") or 1
    groups = count_layers(names, r"prop_layer\.layers\.([0-3])\.")
    tensors = [
        *dense("frame_layer.vis_conv", "backbone/clip_projection", inputs=FEATURES, unit_axes=1),
        *_sentence_lstms("fusion_layer.textual_encoder"),
        *dense("fusion_layer.tex_linear", "backbone/query_projection"),
        *dense("fusion_layer.vis_conv", "backbone/cell_projection", unit_axes=2),
        *(tensor for layer in range(layers) for tensor in _convolution(f"map_layer.convs.{layer}", layer)),
        *dense("pred_layer", "backbone/logit", outputs=1, unit_axes=2),
    ]
    settings: dict[str, Any] = {"layers": layers, "proposals": "conv" if groups else "pool", "gain": 1.0}
    if groups:
        # Each group after the first doubles the stride and the longest moment.
        settings["clips"] = 8 * 2**groups
        levels = Grid(settings["clips"], sparse=True).levels
        for index, level in enumerate(levels):
            within = sum(earlier.stride == level.stride for earlier in levels[:index])
            theirs = f"prop_layer.layers.{level.stride.bit_length() - 1}.{within}"
            ours = f"backbone/convolved_proposals/level_{index}"
            tensors += with_bias(Tensor(theirs, (WIDTH, WIDTH, level.window), ours, as_matrix))
    return Layout("tan", tensors, settings)


def _vslnet(names: Collection[str]) -> Layout:
    characters = Size("character_width")
    embedding = "backbone/embedding"
    token = Size("word_width", plus=sum(channels for _, channels in CHARACTER_FILTERS))
    tensors = [
        Tensor("embedding_net.word_emb.pad_vec", (1, WORDS), None),
        Tensor("embedding_net.word_emb.glove_vec", (Size("words"), WORDS), None),
        Tensor("embedding_net.word_emb.unk_vec", (1, WORDS), f"{embedding}/unknown_word", np.asarray),
        Tensor(
            "embedding_net.char_emb.char_emb.weight",
            (Size("alphabet_rows"), characters),
            f"{embedding}/characters",
            np.asarray,
        ),
        *_pointwise("embedding_net.linear", f"{embedding}/projection", inputs=token),
        *_pointwise("video_affine.linear", "backbone/clip_projection", inputs=FEATURES),
        *_encoder("feature_encoder", "backbone/encoder"),
        Tensor("cq_attention.w4C", (WIDTH, 1), "backbone/attention/on_clip", np.asarray),
        Tensor("cq_attention.w4Q", (WIDTH, 1), "backbone/attention/on_word", np.asarray),
        Tensor("cq_attention.w4mlu", (1, 1, WIDTH), "backbone/attention/on_product", as_matrix),
        Tensor("cq_concat.weighted_pool.weight", (WIDTH, 1), "backbone/attention/pooling", np.asarray),
        *_pointwise("cq_attention.cqa_linear", "backbone/attention/fusion", inputs=Size("width", 4)),
        *_pointwise("cq_concat.conv1d", "backbone/attention/with_sentence", inputs=Size("width", 2)),
        *_pointwise("highlight_layer.conv1d", "backbone/highlight", outputs=1),
    ]
    for index, (window, channels) in enumerate(CHARACTER_FILTERS):
        theirs = f"embedding_net.char_emb.char_convs.{index}.0"
        shape = (channels, characters, 1, window)
        tensors += [
            Tensor(f"{theirs}.weight", shape, f"{embedding}/character_kernel_{window}", lambda array: array[:, :, 0].T),
            Tensor(f"{theirs}.bias", (channels,), f"{embedding}/character_bias_{window}"),
        ]
    is_transformer = any(name.startswith("predictor.encoder.") for name in names)
    if is_transformer:
        tensors += _encoder("predictor.encoder", "backbone/predictor_encoder")
    for side in ("start", "end"):
        tensors += _pointwise(f"predictor.{side}_block.0", f"backbone/{side}_hidden", inputs=Size("width", 2))
        tensors += _pointwise(f"predictor.{side}_block.2", f"backbone/{side}_logit", outputs=1)
        if is_transformer:
            tensors += norm(f"predictor.{side}_layer_norm", f"backbone/{side}_norm")
        else:
            tensors += _lstm(f"predictor.{side}_encoder.lstm", 0, f"backbone/{side}_lstm", WIDTH)
    # Its weights have learned to live with the padding that they were trained with.
    return Layout("vslnet", tensors, {"predictor": "transformer" if is_transformer else "rnn", "batch_padding": True})


def _encoder(theirs: str, ours: str) -> Iterator[Tensor]:
    positions = f"{theirs}.pos_embedding.position_embeddings.weight"
    yield Tensor(positions, (Size("max_positions"), WIDTH), f"{ours}/positions", np.asarray)
    for layer in range(ENCODER_CONVOLUTIONS):
        separable = f"{theirs}.conv_block.depthwise_separable_conv.{layer}"
        yield Tensor(f"{separable}.0.weight", (WIDTH, 1, DEPTHWISE_KERNEL), f"{ours}/depthwise_{layer}")
        yield from dense(f"{separable}.1", f"{ours}/pointwise_{layer}", unit_axes=1)
        yield from norm(f"{theirs}.conv_block.layer_norms.{layer}", f"{ours}/norm_{layer}")
    for their_name, our_name in {"query": "query", "key": "key", "value": "value", "out_layer": "output"}.items():
        yield from _pointwise(f"{theirs}.attention_block.{their_name}", f"{ours}/{our_name}")
    yield from norm(f"{theirs}.attention_block.layer_norm1", f"{ours}/attention_norm")
    yield from norm(f"{theirs}.attention_block.layer_norm2", f"{ours}/output_norm")


def _pointwise(theirs: str, ours: str, inputs: Size = WIDTH, outputs: Size | int = WIDTH) -> list[Tensor]:
    return dense(f"{theirs}.conv1d", ours, inputs, outputs, unit_axes=1)


def _convolution(theirs: str, layer: int) -> list[Tensor]:
    shape = (WIDTH, WIDTH, KERNEL, KERNEL)
    return with_bias(Tensor(theirs, shape, f"backbone/convolution_{layer}", lambda array: array.transpose(2, 3, 1, 0)))


def _lstm(theirs: str, layer: int, ours: str, inputs: Size) -> Iterator[Tensor]:
    gates = Size("width", 4)
    for short, side, size in (("ih", "input", inputs), ("hh", "hidden", WIDTH)):
        yield Tensor(f"{theirs}.weight_{short}_l{layer}", (gates, size), f"{ours}/{side}_kernel")
        yield Tensor(f"{theirs}.bias_{short}_l{layer}", (gates,), f"{ours}/{side}_bias")


def _sentence_lstms(theirs: str) -> Iterator[Tensor]:
    for layer in range(_SENTENCE_LAYERS):
        yield from _lstm(theirs, layer, f"backbone/sentence/lstm_{layer}", WIDTH if layer else WORDS)
