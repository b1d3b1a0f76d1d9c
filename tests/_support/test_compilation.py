"""Which of XLA's options a program gets."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from vmrjax._support.compilation import compile_tuned

CUDA = "PJRT C API\ncuda 13000"
CUBLAS, UNTIMED = {"xla_gpu_enable_triton_gemm": False}, {"xla_gpu_autotune_level": 0}


@pytest.mark.parametrize(
    ("runtime", "flags", "function", "expected"),
    [
        (CUDA, "--xla_dump_to=dump", jax.numpy.dot, CUBLAS | UNTIMED),
        (CUDA, "", jax.numpy.convolve, CUBLAS),
        (CUDA, "--xla_gpu_autotune_level=4", jax.numpy.dot, CUBLAS),
        # Untimed, Triton's products made a step six times as long.
        (CUDA, "--xla_gpu_enable_triton_gemm=true", jax.numpy.dot, {}),
        ("PJRT C API\nrocm 70100", "", jax.numpy.dot, {}),
    ],
)
def test_on_cuda_only_convolutions_are_timed_unless_the_user_chose(monkeypatch, runtime, flags, function, expected):
    text = jax.jit(function).lower(np.ones(3), np.ones(3)).as_text()
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(client=SimpleNamespace(platform_version=runtime))])
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert compile_tuned(SimpleNamespace(as_text=lambda: text, compile=dict), None) == expected
