import gc
import http.server
import importlib.metadata
import logging
import os
import tempfile
import threading
from pathlib import Path

import jax
import pytest
from mirror import Site, archive, vectors
from processes import program
from said import bag_of_words
from tiny import Finished, TinyFiles

from vmrjax.cli.huge_pages import ask_for_huge_pages
from vmrjax.cli.main import main

UNOPTIMISED = "JAX_DISABLE_MOST_OPTIMIZATIONS"


@pytest.fixture(scope="session")
def reference():
    """The folder of goldens and real data, which is no part of the project."""
    folder = Path(os.environ.get("VMRJAX_REFERENCE_DIR") or Path(__file__).parents[2] / "shared")
    if not folder.is_dir():
        reason = f"no reference data at {folder}; set VMRJAX_REFERENCE_DIR"
        if os.environ.get("VMRJAX_REQUIRE_REFERENCE"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder.resolve()


def pytest_configure(config):
    """Private caches, set before any test module imports TFDS."""
    # As the command does: importing and tracing make millions of objects that stay.
    gc.set_threshold(50_000)
    # These two reach the workers and their commands. Idle threads of BLAS would spin on the other worker's core.
    ask_for_huge_pages()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    caches = tempfile.TemporaryDirectory()
    config.add_cleanup(caches.cleanup)
    os.environ.update(TFDS_DATA_DIR=f"{caches.name}/tfds", VMRJAX_HOME=f"{caches.name}/home")
    # The workers share the code that they compile.
    shared = Path(os.environ.setdefault("VMRJAX_TEST_COMPILED", caches.name))
    Path(caches.name, "home").mkdir()
    Path(caches.name, "home", "compiled").symlink_to(shared / "compiled")
    (shared / "compiled").mkdir(exist_ok=True)
    # Tiny models spend their time compiling, which these cut to a quarter. XLA aborts on a flag that it lacks.
    if "XLA_FLAGS" not in os.environ and importlib.metadata.version("jaxlib").startswith("0.10."):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"
        os.environ.update({"XLA_FLAGS": flags, UNOPTIMISED: "1"})
    # For a module's fixtures, which come before `optimisations`.
    jax.config.update(UNOPTIMISED.lower(), UNOPTIMISED in os.environ)


@pytest.fixture(autouse=True)
def optimisations(request, monkeypatch):
    if request.node.get_closest_marker("optimised"):
        monkeypatch.delenv(UNOPTIMISED, raising=False)
        monkeypatch.delenv("XLA_FLAGS", raising=False)
    jax.config.update(UNOPTIMISED.lower(), UNOPTIMISED in os.environ)


@pytest.fixture(autouse=True)
def sentence_encoder(request, monkeypatch):
    """Only slow tests download the real one."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("vmrjax.video.speech.sentences.sentence_encoder", lambda: bag_of_words)


@pytest.fixture
def files(tmp_path):
    return TinyFiles(tmp_path / "data")


@pytest.fixture
def cli(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as error:
            status = error.code
        return Finished(status, *capsys.readouterr())

    yield run
    logger = logging.getLogger("vmrjax")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from videos import write_encoder

    return write_encoder(tmp_path_factory.mktemp("encoder") / "tiny")


@pytest.fixture(scope="session")
def hour(tmp_path_factory):
    """An hour of video that is yellow for five seconds."""
    from videos import write_scenes

    others = [("red", 30), ("green", 20), ("blue", 40)]
    scenes = [*others * 30, ("red", 11), ("yellow", 5), ("green", 74), *others * 9]
    return write_scenes(tmp_path_factory.mktemp("hour") / "hour.mp4", scenes, rate=1)


@pytest.fixture
def browser(tmp_path):
    from selenium import webdriver

    driver, options = program("chromedriver"), webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in ("headless", *quiet.split(), f"user-data-dir={tmp_path / 'profile'}", "window-size=1200,800"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        server.files, server.cuts, server.starts, server.has_ranges = {"glove.6B.zip": archive(vectors())}, [], [], True
        server.flag = f"--mirror=http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
