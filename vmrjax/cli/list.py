"""Usage: vmrjax list [--config=DATASET:MODEL] [--plugin=FILE] [--json]

Shows the datasets, backbones, methods and sweeps that --config can name; or, with --config, every setting of a preset.
"""

import json
import tomllib
from collections.abc import Sequence

from absl import flags

from vmrjax.cli.arguments import define_plugins, load_plugins, parse
from vmrjax.config import loading as registry
from vmrjax.config.overrides import flatten
from vmrjax.config.presets import dataset_presets, sweep_files

FLAGS = flags.FlagValues()
flags.DEFINE_string("config", None, "A preset whose settings to show.", flag_values=FLAGS)
flags.DEFINE_bool("json", False, "Print JSON.", flag_values=FLAGS)
define_plugins(FLAGS)


def run(arguments: Sequence[str]) -> None:
    parse(FLAGS, arguments, __doc__)
    load_plugins(FLAGS.plugin)
    if FLAGS.config:
        settings = registry.load_config(FLAGS.config).to_dict()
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
