"""The flags, settings and public names that the docs of commit 565f9ca show are still there."""

import importlib
import json

import pytest
from tiny import ROOT

from vmrjax.config.loading import preset

PRESENT = {
    "flags": lambda command: importlib.import_module(f"vmrjax.cli.{command}").FLAGS._known,
    "settings": lambda name: preset(name).flat(),
    "names": lambda module: importlib.import_module(module).__all__,
}


@pytest.mark.parametrize("kind", PRESENT)
def test_what_the_docs_showed_is_there(kind):
    shown = json.loads((ROOT / "tests" / "fixtures" / "format_3" / "documented.json").read_text())[kind]
    assert [(owner, name) for owner in shown for name in shown[owner].split() if name not in PRESENT[kind](owner)] == []
