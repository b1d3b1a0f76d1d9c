"""Usage: vmrjax evaluate --workdir=DIR|--model=DIR [--json] [--out=DIR] [--config.data.NAME=VALUE ...]

Scores a run's best checkpoint again, or a run or an export on other data. Their own files are left as they are.
"""

import json
from collections.abc import Sequence

from absl import flags

from vmrjax._support.errors import UserError
from vmrjax.cli.arguments import define_plugins, load_plugins, parse

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", None, "A folder that `vmrjax train` wrote.", flag_values=FLAGS)
flags.DEFINE_string("model", None, "Or a folder that `vmrjax export` or `vmrjax import` wrote.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "A folder for the new predictions and metrics.", flag_values=FLAGS)
flags.DEFINE_bool("json", False, "Print the metrics as JSON.", flag_values=FLAGS)
define_plugins(FLAGS)


def run(arguments: Sequence[str]) -> None:
    overrides = parse(FLAGS, arguments, __doc__, overrides=True)
    if bool(FLAGS.workdir) == bool(FLAGS.model):
        raise UserError("Either --workdir or --model is required, and not both.")
    import vmrjax
    from vmrjax.storage.results import results_table

    load_plugins(FLAGS.plugin)
    results = vmrjax.evaluate(FLAGS.workdir or FLAGS.model, overrides, FLAGS.out)
    print(json.dumps(results, indent=2) if FLAGS.json else results_table(results))
