"""Usage: vmrjax ood [--dataset=NAME] --annotations=PATH --features=PATH --out=DIR [--config.data.NAME=VALUE ...]

Writes test_ood1 and test_ood2, which are the test split with noise prepended, as ordinary feature and annotation files
and in Lighthouse's layout. Any code base can then run on them, and `vmrjax score` scores its predictions.

  --config.data.insert_seconds=10,15    instead of the dataset's two lengths
  --config.data.insert_at=end
  --config.data.missing=skip            leave out videos that have no features
"""

import vmrjax
from vmrjax.cli.arguments import Flags

FLAGS = Flags(__doc__, required=("out",), takes=["overrides"])
FLAGS.string("dataset", "custom", "A benchmark's name, or custom for any file of labels.")
FLAGS.string("annotations", None, "The benchmark's folder, or the file.")
FLAGS.string("features", None, "The test videos' features.")
FLAGS.string("out", None, "A new folder.")
FLAGS.choice("insert", "noise", ["noise", "footage"], "Whether to insert noise, or footage from other videos.")


def run() -> None:
    overrides = FLAGS.overrides | FLAGS.given("annotations", "features", prefix="data.")
    for split, folder in vmrjax.write_ood(FLAGS.dataset, FLAGS.out, overrides, insert=FLAGS.insert).items():
        print(f"{split} is in {folder}")
