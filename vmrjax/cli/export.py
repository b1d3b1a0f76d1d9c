"""Usage: vmrjax export --workdir=DIR --out=DIR [--stablehlo]

Writes a run's best checkpoint, its words and a model card into a folder that needs neither the run nor its data.
"""

import vmrjax
from vmrjax.cli.arguments import STABLEHLO_HELP, Flags

FLAGS = Flags(__doc__, required=("workdir", "out"), takes=["plugins"])
FLAGS.string("workdir", None, "A folder that `vmrjax train` wrote.")
FLAGS.string("out", None, "A new folder for the export.")
FLAGS.switch("stablehlo", False, STABLEHLO_HELP)


def run() -> None:
    FLAGS.load_plugins()
    print(vmrjax.export(FLAGS.workdir, FLAGS.out, stablehlo=FLAGS.stablehlo))
