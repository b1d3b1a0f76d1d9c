"""Usage: vmrjax import --checkpoint=FILE --dataset=NAME --out=DIR [--config.NAME=VALUE ...]

Makes an export from an official PyTorch checkpoint of 2D-TAN, DCM, VSLNet, Moment-DETR or QD-DETR. It needs no
PyTorch, and runs no code from the file.

  --config.data.words=FILE    the word vectors that it was trained with, unless `vmrjax fetch` has brought them
"""

import vmrjax
from vmrjax.cli.arguments import STABLEHLO_HELP, Flags

FLAGS = Flags(__doc__, required=("checkpoint", "dataset", "out"), takes=["overrides"])
FLAGS.string("checkpoint", None, "A file that torch.save wrote.")
FLAGS.string("dataset", None, "What it was trained on, such as charades_sta.")
FLAGS.string("out", None, "A new folder for the export.")
FLAGS.string("vocabulary", None, "For VSLNet: the file with its word_dict and char_dict.")
FLAGS.switch("stablehlo", False, STABLEHLO_HELP)


def run() -> None:
    options = FLAGS.given("dataset", "vocabulary", "stablehlo")
    print(vmrjax.import_checkpoint(FLAGS.checkpoint, FLAGS.out, overrides=FLAGS.overrides, **options))
