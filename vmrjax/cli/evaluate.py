"""Usage: vmrjax evaluate --workdir=DIR|--model=DIR [--json] [--out=DIR] [--config.data.NAME=VALUE ...]

Scores a run's best checkpoint again, or a run or an export on other data. Their own files are left as they are.
"""

import json

import vmrjax
from vmrjax._support.errors import UserError
from vmrjax.cli.arguments import Flags

FLAGS = Flags(__doc__, takes=["overrides", "plugins"])
FLAGS.string("workdir", None, "A folder that `vmrjax train` wrote.")
FLAGS.string("model", None, "Or a folder that `vmrjax export` or `vmrjax import` wrote.")
FLAGS.string("out", None, "A folder for the new predictions and metrics.")
FLAGS.switch("json", False, "Print the metrics as JSON.")


def run() -> None:
    if bool(FLAGS.workdir) == bool(FLAGS.model):
        raise UserError("Either --workdir or --model is required, and not both.")
    from vmrjax.storage.results import results_table

    FLAGS.load_plugins()
    results = vmrjax.evaluate(FLAGS.workdir or FLAGS.model, FLAGS.overrides, FLAGS.out)
    print(json.dumps(results, indent=2) if FLAGS.json else results_table(results))
