"""Times the encoder's vision tower beside the same weights in PyTorch and in ONNX Runtime, on real frames.

    python -m benchmarks.runtimes --videos=DIR

It needs the extra `bench`. The cosine says how near each one's vectors are to the exact ones.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from absl import app, flags, logging

from vmrjax._support.printing import align
from vmrjax.data.features.listing import list_videos
from vmrjax.ops.resampling import unit_rows
from vmrjax.video.encoders.encoder import Encoder
from vmrjax.video.encoders.quantised import onnx_runtime
from vmrjax.video.frames import pictures_at

_FRAMES = 8
Encode = Callable[[np.ndarray], np.ndarray]


class Pooled(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.tower = transformers.SiglipVisionModel.from_pretrained(folder, attn_implementation="eager").eval()

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.tower(pictures.permute(0, 3, 1, 2) / 127.5 - 1).pooler_output


def in_onnx_runtime(model: Pooled, batch: np.ndarray, folder: Path) -> dict[str, Encode]:
    onnxruntime = onnx_runtime()
    from onnxruntime.quantization import QuantType, quantize_dynamic

    paths = {"float32": folder / "float32.onnx", "int8": folder / "int8.onnx"}
    torch.onnx.export(model, (torch.tensor(batch),), paths["float32"], input_names=["pictures"], dynamo=False)
    # Without the narrower range, sums overflow on processors that lack VNNI.
    options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
    quantize_dynamic(paths["float32"], paths["int8"], weight_type=QuantType.QInt8, **options)
    sessions = {name: onnxruntime.InferenceSession(path) for name, path in paths.items()}
    return {
        f"ONNX Runtime {onnxruntime.__version__}, {name}": lambda batch, own=own: own.run(None, {"pictures": batch})[0]
        for name, own in sessions.items()
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    encoder = Encoder("siglip", may_download=True)
    videos = list(list_videos(Path(flags.FLAGS.videos)).values())[:_FRAMES]
    frames = np.stack([encoder.resized(pictures_at(video, [3])[0]) for video in videos])
    batches, model = np.split(frames, len(frames) // encoder.batch_size), Pooled(encoder.folder)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        contenders: dict[str, Encode] = {
            "vmrjax, exact": lambda batch: encoder.encode_pictures(list(batch)),
            "vmrjax, 8 bits": lambda batch: encoder.encode_pictures(list(batch), is_exact=False),
            f"PyTorch {torch.__version__}": lambda batch: model(torch.tensor(batch)).numpy(),
            **in_onnx_runtime(model, batches[0], Path(folder)),
        }
        rates, vectors = {name: [] for name in contenders}, {}
        for _ in range(flags.FLAGS.rounds + 1):
            for name, encode in contenders.items():
                started = time.perf_counter()
                vectors[name] = unit_rows(np.concatenate([encode(batch) for batch in batches]))
                rates[name].append(len(frames) / (time.perf_counter() - started))
    rows = [
        [name, f"{statistics.median(own[1:]):.2f}", f"{np.vecdot(vectors[name], vectors['vmrjax, exact']).mean():.4f}"]
        for name, own in rates.items()
    ]
    print(align([["", "frames a second", "cosine"], *rows]))


if __name__ == "__main__":
    flags.DEFINE_string("videos", None, f"A folder of at least {_FRAMES} videos.", required=True)
    flags.DEFINE_integer("rounds", 3, "Timed turns, after one to warm up.", lower_bound=1)
    app.run(main)
