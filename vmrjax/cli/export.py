"""Usage: vmrjax export --workdir=DIR --out=DIR [--stablehlo]

Writes a run's best checkpoint, its words and a model card into a folder that needs neither the run nor its data.
"""

from collections.abc import Sequence

from absl import flags

from vmrjax.cli.arguments import STABLEHLO_HELP, define_plugins, load_plugins, parse

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", None, "A folder that `vmrjax train` wrote.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "A new folder for the export.", flag_values=FLAGS)
flags.DEFINE_bool("stablehlo", False, STABLEHLO_HELP, flag_values=FLAGS)
define_plugins(FLAGS)


def run(arguments: Sequence[str]) -> None:
    parse(FLAGS, arguments, __doc__, required=("workdir", "out"))
    import vmrjax

    load_plugins(FLAGS.plugin)
    print(vmrjax.export(FLAGS.workdir, FLAGS.out, stablehlo=FLAGS.stablehlo))
