"""Usage: vmrjax list [--config=DATASET:MODEL] [--plugin=FILE] [--json]

Shows the datasets, backbones, methods and sweeps that --config can name; or, with --config, every setting of a preset.
"""

import json
import tomllib

from vmrjax.cli.arguments import Flags
from vmrjax.config.loading import load_config
from vmrjax.config.overrides import flatten
from vmrjax.config.presets import dataset_presets, sweep_files
from vmrjax.models.base import registry

FLAGS = Flags(__doc__, takes=["plugins"])
FLAGS.string("config", None, "A preset whose settings to show.")
FLAGS.switch("json", False, "Print JSON.")


def run() -> None:
    FLAGS.load_plugins()
    if FLAGS.config:
        settings = load_config(FLAGS.config).to_dict()
        lines = (f"--config.{name}={json.dumps(value)}" for name, value in flatten(settings).items())
        print(json.dumps(settings, indent=2) if FLAGS.json else "\n".join(lines))
        return
    found = {
        "datasets": {name: preset.summary for name, preset in dataset_presets().items()},
        "backbones": registry.summaries("backbone"),
        "methods": registry.summaries("method"),
        "sweeps": {name: tomllib.loads(path.read_text("utf-8"))["title"] for name, path in sweep_files().items()},
    }
    if FLAGS.json:
        print(json.dumps(found, indent=2))
        return
    width = max(len(name) for summaries in found.values() for name in summaries)
    for heading, summaries in found.items():
        print(
            f"{heading.capitalize()}:",
            *(f"  {name:<{width}}  {summary}" for name, summary in summaries.items()),
            "",
            sep="\n",
        )
    print("Join them as --config=DATASET:BACKBONE+METHOD, such as charades_cd:tcn+dcm.")
    print("+dcm fits tcn, cmi and tan; +dfm those and vslnet; +shift any. Sweeps are for `vmrjax sweep --config`.")
