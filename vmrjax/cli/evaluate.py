"""Usage: vmrjax evaluate --workdir=DIR [--json] [--out=DIR] [--config.data.NAME=VALUE ...]

Scores a run's best checkpoint again, or on other data. The run's own files are left as they are.
"""

import json
from collections.abc import Sequence

from absl import flags

from vmrjax.cli.arguments import define_plugins, load_plugins, parse

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", None, "A folder that `vmrjax train` wrote.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "A folder for the new predictions and metrics.", flag_values=FLAGS)
flags.DEFINE_bool("json", False, "Print the metrics as JSON.", flag_values=FLAGS)
define_plugins(FLAGS)


def run(arguments: Sequence[str]) -> None:
    overrides = parse(FLAGS, arguments, __doc__, required=("workdir",), overrides=True)
    import vmrjax
    from vmrjax.evaluation.table import results_table

    load_plugins(FLAGS.plugin)
    results = vmrjax.evaluate(FLAGS.workdir, overrides, FLAGS.out)
    print(json.dumps(results, indent=2) if FLAGS.json else results_table(results))
