"""The layers of docs/contributing.md, and what each part may import."""

import ast
import builtins
import importlib.metadata
import re
import subprocess
import symtable
import sys
import tomllib

import pytest
from tiny import NETWORKS, ROOT

import vmrjax
from vmrjax._support.extras import EXTRAS

# Top first. Those of one layer may import each other. `extend` only re-exports.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"serving"},
    {"video"},
    {"analysis"},
    {"training"},
    {"storage"},
    {"inference"},
    {"config", "data"},
    {"extend"},
    {"models", "methods"},
    {"losses"},
    {"layers", "metrics"},
    {"ops"},
    {"_support"},
]
NOT_COMMANDS = {"__init__", "arguments", "huge_pages", "main"}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SOURCES = sorted((ROOT / "vmrjax").rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def depth(name):
    return next(index for index, layer in enumerate(LAYERS) if name in layer)


def test_imports_point_only_down():
    upward = []
    for path in SOURCES:
        own = path.relative_to(ROOT / "vmrjax").parts[0].removesuffix(".py")
        for name in imports(path):
            package, _, rest = name.partition(".")
            # The bare package reaches every layer, so only the command may use it.
            target = rest.partition(".")[0] or "cli"
            if package == "vmrjax" and target != "__version__" and depth(target) < depth(own):
                upward.append(f"{path} imports {name}")
    door = ROOT / "vmrjax" / "data" / "video_extra.py"
    assert sorted(upward) == [f"{door} imports vmrjax.video", f"{door} imports vmrjax.video.Encoder"]


def test_every_name_is_defined():
    """ruff and mypy would take jaxtyping's shapes for names, so their checks of this are off."""

    def scopes(scope):
        return [scope, *(inner for child in scope.get_children() for inner in scopes(child))]

    undefined = []
    for path in (path for folder in ("vmrjax", "benchmarks", "configs") for path in (ROOT / folder).rglob("*.py")):
        module = symtable.symtable(path.read_text(), str(path), "exec")
        known = {*dir(builtins), *(one.get_name() for one in module.get_symbols() if one.is_local())}
        used = {one.get_name() for scope in scopes(module) for one in scope.get_symbols() if one.is_global()}
        undefined += [f"{path}: {name}" for name in used - known if not name.startswith("__")]
    assert not undefined


def test_presets_compose_only_through_the_config():
    for path in (ROOT / "configs").rglob("*.py"):
        assert all(name.startswith(("vmrjax.config.", "ml_collections.")) for name in imports(path)), path


def declared(*extras):
    """Returns the modules that the plain install provides by our own declaration, with those of these extras."""
    requirements = PROJECT["dependencies"] + [one for name in extras for one in PROJECT["optional-dependencies"][name]]
    names = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    providers = importlib.metadata.packages_distributions()
    return {module for module, own in providers.items() if names & {one.lower().replace("_", "-") for one in own}}


def test_every_import_is_declared_and_only_videos_need_the_extra():
    plain, with_video = declared(), declared("video")
    undeclared = [
        f"{path} imports {name}"
        for path in SOURCES
        for known in [with_video if {"video", "serving"} & set(path.relative_to(ROOT).parts) else plain]
        for name in imports(path)
        if name.partition(".")[0] not in {"vmrjax", *sys.stdlib_module_names, *known}
    ]
    assert not undeclared
    assert len(PROJECT["dependencies"]) <= 26
    assert all(set(modules) <= declared(extra) - plain for extra, (_, modules) in EXTRAS.items())
    assert PROJECT["optional-dependencies"]["all"] == [f"vmrjax[{','.join(sorted(EXTRAS))}]"]


def test_the_plain_install_does_research_and_names_the_extra_for_the_rest(files, tmp_path):
    # Matplotlib brings Pillow.
    absent = declared(*EXTRAS) - declared() - {"PIL"}
    script = ROOT / "tests" / "without_extras.py"
    command = [sys.executable, script, ",".join(absent), files.annotations, files.features, tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from vmrjax.cli.main import main; main(['--help']); main(['list'])", {"jax", "tensorflow_datasets"}),
        (
            "import vmrjax.ops.grid, vmrjax.ops.nms, vmrjax.ops.spans",
            {"jax", "jaxtyping", "ml_collections"},
        ),
        (
            "import vmrjax.data.sources, vmrjax.data.text.vocabulary, vmrjax.metrics.protocols",
            {"jax", "tensorflow_datasets"},
        ),
        (
            "import vmrjax.cli.score, vmrjax.analysis.scoring.scoring, vmrjax.data.inspection",
            {"jax", "tensorflow_datasets"},
        ),
        ("import vmrjax.analysis.audits.audit, vmrjax.analysis.ood", {"jax", "tensorflow_datasets"}),
        ("import vmrjax.extend, vmrjax.training.step", {"tensorflow_datasets", "grain", "matplotlib", "nltk"}),
    ],
)
def test_heavy_imports_stay_where_they_are_used(statement, unwanted):
    code = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not unwanted & set(loaded)


def test_the_models_load_the_numerical_libraries_and_no_reader():
    def loaded_by(statement):
        code = f"import sys; {statement}; print(*sys.modules)"
        return set(
            subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
        )

    numerical = loaded_by("import chex, flax.linen, jax, jaxtyping, lazy_loader, optax")
    more = loaded_by(f"from vmrjax import extend, layers, losses, metrics, models; [*map(models.create, {NETWORKS})]")
    more -= numerical
    assert {name.partition(".")[0] for name in more} - sys.stdlib_module_names <= {
        "vmrjax",
        "jax",
        "jaxlib",
        "jaxtyping",
        "numpy",
    }
    assert max(depth("config") - depth(name.split(".")[1]) for name in more if name.startswith("vmrjax.")) < 0
    assert {name for name in more if name.startswith("vmrjax._support.")} == {
        "vmrjax._support.errors",
        "vmrjax._support.ranges",
    }


def test_the_public_names_resolve():
    assert all(getattr(vmrjax, name) for name in vmrjax.__all__)


@pytest.mark.parametrize(
    "command", ["", *sorted({path.stem for path in (ROOT / "vmrjax" / "cli").glob("*.py")} - NOT_COMMANDS)]
)
def test_help_shows_our_commands_and_flags_and_none_of_absls(cli, command):
    finished = cli(*command.split(), "--help")
    assert finished.status == 0
    assert f"Usage: vmrjax {command or 'COMMAND'}" in finished.out
    assert command in cli("--help").out
    assert not re.search("logtostderr|flagfile|verbosity", finished.out)


def test_the_tests_mirror_the_layers():
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    packages = {path.parent.name for path in (ROOT / "vmrjax").glob("*/__init__.py")}
    assert folders == packages | {"benchmarks"}


def test_importing_patches_no_other_library():
    code = """
import sys
import flax.linen, jax, jax.core, numpy, optax

def state():
    modules = {name: module for name, module in sys.modules.items() if name.split(".")[0] in ("jax", "flax", "numpy")}
    return {(name, key): value for name, module in modules.items() for key, value in vars(module).items()
            if callable(value)}

before = state()
import vmrjax.extend, vmrjax.models.base.model, vmrjax.training.step, vmrjax.inference.assembly
watched = {name for name, _ in before}
print([key for key, value in state().items() if key[0] in watched and before.get(key) is not value])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
