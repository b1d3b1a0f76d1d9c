"""Usage: vmrjax import --checkpoint=FILE --dataset=NAME --out=DIR [--config.NAME=VALUE ...]

Makes an export from an official PyTorch checkpoint of 2D-TAN, DCM, VSLNet, Moment-DETR or QD-DETR. It needs no
PyTorch, and runs no code from the file.

  --config.data.words=FILE    the word vectors that it was trained with, unless `vmrjax fetch` has brought them
"""

from collections.abc import Sequence

from absl import flags

from vmrjax.cli.arguments import STABLEHLO_HELP, parse

FLAGS = flags.FlagValues()
flags.DEFINE_string("checkpoint", None, "A file that torch.save wrote.", flag_values=FLAGS)
flags.DEFINE_string("dataset", None, "What it was trained on, such as charades_sta.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "A new folder for the export.", flag_values=FLAGS)
flags.DEFINE_string("vocabulary", None, "For VSLNet: the file with its word_dict and char_dict.", flag_values=FLAGS)
flags.DEFINE_bool("stablehlo", False, STABLEHLO_HELP, flag_values=FLAGS)


def run(arguments: Sequence[str]) -> None:
    overrides = parse(FLAGS, arguments, __doc__, required=("checkpoint", "dataset", "out"), overrides=True)
    import vmrjax

    options = {name: FLAGS[name].value for name in ("dataset", "vocabulary", "stablehlo")}
    print(vmrjax.import_checkpoint(FLAGS.checkpoint, FLAGS.out, overrides=overrides, **options))
