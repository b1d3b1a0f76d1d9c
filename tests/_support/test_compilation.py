"""Which of XLA's options a program gets."""

from types import SimpleNamespace

import jax
import pytest

from vmrjax._support.compilation import AS_ONE_GRAPH, graph_options


@pytest.mark.parametrize(
    ("runtime", "flags", "expected"),
    [
        ("PJRT C API\ncuda 12090", "--xla_dump_to=dump", AS_ONE_GRAPH),
        ("PJRT C API\ncuda 12090", "--xla_gpu_enable_command_buffer=", None),
        ("PJRT C API\nrocm 70100", "", None),
    ],
)
def test_loops_join_the_graph_on_cuda_unless_the_user_chose_otherwise(monkeypatch, runtime, flags, expected):
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(client=SimpleNamespace(platform_version=runtime))])
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert (graph_options(True), graph_options(False)) == (expected, None)
