"""Generated videos with known content, and encoders that are small enough for any test."""

import io
import json
from fractions import Fraction

import av
import numpy as np
import sentencepiece
import tokenizers
from safetensors.numpy import save_file

from vmrjax import EncodedVideo, Match
from vmrjax.data.bank import Bank
from vmrjax.video.encoders.encoder import Encoder

CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx", ".avi": "mpeg4", ".ts": "libx264"}
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "yellow": (230, 230, 30)}


def plain(colour, height=32, width=48):
    return np.full((height, width, 3), COLOURS.get(colour, colour), np.uint8)


def write_video(path, timed, rate=10, codec=None, sound=0, prepare=lambda stream: None, sound_codec="aac", **options):
    """`timed` gives each picture with its second. `sound` is the seconds of a tone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", options=options) as container:
        audio = (
            container.add_stream(sound_codec, 8000 if sound_codec == "aac" else 32000, layout="mono") if sound else None
        )
        stream = None
        for second, picture in timed:
            if stream is None:
                stream = container.add_stream(codec or CODECS[path.suffix], rate)
                stream.height, stream.width = picture.shape[:2]
                stream.options = {"qmax": "2"} if path.suffix == ".avi" else {}
                prepare(stream)
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = round(second * rate), Fraction(1, rate)
            container.mux(stream.encode(frame))
        if stream:
            container.mux(stream.encode())
        if audio:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(sound * 8000, dtype="f"))[None], "fltp", "mono")
            tone.rate, tone.pts = 8000, 0
            container.mux([*audio.encode(tone), *audio.encode()])
    return path


def write_scenes(path, scenes, rate=2, **options):
    """Each scene is a colour or a picture, and its seconds."""
    pictures = [
        shown if isinstance(shown, np.ndarray) else plain(shown)
        for shown, length in scenes
        for _ in range(length * rate)
    ]
    return write_video(path, ((index / rate, picture) for index, picture in enumerate(pictures)), rate, **options)


def match_in(path, start, end, **about):
    """An answer in a file, which is taken to last 7 seconds."""
    return Match(EncodedVideo(path.name, 7, np.zeros((7, 1)), path=path), start, end, 0.5, **about)


def write_encoder(folder, seed=0, width=16):
    """Random weights in SigLIP's layout. Like any network, it tells colours apart."""
    folder.mkdir(parents=True)
    random, shapes = np.random.default_rng(seed), {"logit_scale": (1,), "vision_model.head.probe": (1, 1, width)}

    def add(prefix, names, *shape):
        for name in names.split():
            shapes.update({f"{prefix}.{name}.weight": shape, f"{prefix}.{name}.bias": shape[:1]})

    for block in ("vision_model.encoder.layers.0", "text_model.encoder.layers.0"):
        add(block, "layer_norm1 layer_norm2", width)
        add(
            block, "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.out_proj mlp.fc1 mlp.fc2", width, width
        )
    add("vision_model", "post_layernorm head.layernorm", width)
    add("vision_model", "head.attention.out_proj head.mlp.fc1 head.mlp.fc2", width, width)
    add("vision_model", "embeddings.patch_embedding", width, 3, 8, 8)
    add("text_model", "final_layer_norm", width)
    add("text_model", "head", width, width)
    shapes |= {
        "vision_model.head.attention.in_proj_weight": (3 * width, width),
        "vision_model.head.attention.in_proj_bias": (3 * width,),
        "vision_model.embeddings.position_embedding.weight": (4, width),
        "text_model.embeddings.position_embedding.weight": (16, width),
        "text_model.embeddings.token_embedding.weight": (40, width),
    }
    tensors = {name: random.normal(size=shape) / np.prod(shape[1:]) ** 0.5 for name, shape in shapes.items()}
    tensors |= {name: 0.01 * array for name, array in tensors.items() if name.endswith("bias")}
    tensors |= {"logit_scale": np.log([100.0]), "logit_bias": np.array([-10.0])}
    save_file({name: array.astype(np.float32) for name, array in tensors.items()}, folder / "model.safetensors")
    tower = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2, "num_hidden_layers": 1}
    towers = {"vision_config": tower | {"image_size": 16, "patch_size": 8}, "text_config": tower}
    (folder / "config.json").write_text(json.dumps({"model_type": "siglip", **towers}))
    text, pieces = [*COLOURS, "the quick brown fox jumps over a lazy dog"], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text), model_writer=pieces, vocab_size=40, model_type="bpe", minloglevel=2
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    return folder


def clip_pieces():
    """Every byte, within a word and at its end, and CLIP's two marks."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pieces = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return {piece: index for index, piece in enumerate(pieces)}


def write_clip(folder, model_type="clip", width=16):
    """Random weights in CLIP's layout. Its vectors are 12 wide."""
    folder.mkdir(parents=True)
    random, pieces = np.random.default_rng(0), clip_pieces()
    shapes = {
        "text_model.embeddings.token_embedding.weight": (len(pieces), width),
        "text_model.embeddings.position_embedding.weight": (32, width),
        "text_projection.weight": (12, width),
        "vision_model.embeddings.class_embedding": (width,),
        "vision_model.embeddings.patch_embedding.weight": (width, 3, 8, 8),
        "vision_model.embeddings.position_embedding.weight": (5, width),
        "visual_projection.weight": (12, width),
    }
    norms = ["text_model.final_layer_norm", "vision_model.pre_layrnorm", "vision_model.post_layernorm"]
    products = []
    for block in ("vision_model.encoder.layers.0", "text_model.encoder.layers.0"):
        norms += [f"{block}.layer_norm1", f"{block}.layer_norm2"]
        products += [f"{block}.self_attn.{name}_proj" for name in ("q", "k", "v", "out")]
        products += [f"{block}.mlp.fc1", f"{block}.mlp.fc2"]
    shapes |= {f"{name}.weight": (width, width) for name in products}
    tensors = {name: random.normal(size=shape) / width**0.5 for name, shape in shapes.items()}
    tensors |= {f"{name}.weight": np.ones(width) for name in norms} | {"logit_scale": np.array(np.log(100))}
    tensors |= {f"{name}.bias": np.zeros(width) for name in norms + products}
    save_file({name: array.astype(np.float32) for name, array in tensors.items()}, folder / "model.safetensors")
    tower = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2, "num_hidden_layers": 1}
    towers = {"vision_config": tower | {"image_size": 16, "patch_size": 8}, "text_config": tower}
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, "projection_dim": 12, **towers}))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(pieces, [], end_of_word_suffix="</w>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def teach_colours(monkeypatch):
    """Random towers share no space, so a sentence is given the vector of the first colour that it names."""
    original = Encoder.encode_sentence

    def encode_sentence(self, sentence):
        if not (named := [colour for colour in COLOURS if colour in sentence]):
            return original(self, sentence)
        (vector,) = self.encode_pictures([self.resized(plain(named[0]))])
        return vector / np.linalg.norm(vector)

    monkeypatch.setattr(Encoder, "encode_sentence", encode_sentence)
    without_bias(monkeypatch)


def without_bias(monkeypatch):
    """To random towers the bank's sentences mean nothing, and would add only noise."""
    monkeypatch.setattr(Bank, "of", lambda encoder: Bank(np.zeros((1, encoder.width), np.float32)))
