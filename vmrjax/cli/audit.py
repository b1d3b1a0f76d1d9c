"""Usage: vmrjax audit --annotations=DIR [--predictions=FILE | --model=DIR] --out=DIR

Says whether labels can be guessed without watching, and whether a system guesses them. It writes index.html and
audit.json. A table's columns are named as for `vmrjax inspect`.

--model also gets its videos swapped, shuffled and shifted. A work directory brings its own data; an export needs
--annotations and --features.
"""

import json

import vmrjax
from vmrjax.cli.arguments import MISSING_HELP, SEEN_HELP, Flags

FLAGS = Flags(__doc__, required=("out",), takes=["overrides", "plugins"])
FLAGS.string("annotations", None, "A dataset's folder, or one file of labels.")
FLAGS.string("predictions", None, "A file of predictions, as for `vmrjax score`, or a folder of them.")
FLAGS.string("model", None, "A work directory or an export.")
FLAGS.string("features", None, "The videos' features, for an export or for durations that the labels lack.")
FLAGS.string("videos", None, "A folder of videos, in place of --features.")
FLAGS.string("out", None, "The folder for the page.")
FLAGS.string("seen", None, SEEN_HELP)
FLAGS.choice("missing", "error", ["error", "miss"], MISSING_HELP)
FLAGS.switch("json", False, "Print what audit.json holds.")


def run() -> None:
    overrides = FLAGS.overrides | FLAGS.given("features", "videos", prefix="data.")
    FLAGS.load_plugins()
    document = vmrjax.audit(
        FLAGS.annotations or overrides.pop("data.annotations", None),
        FLAGS.out,
        overrides=overrides,
        missing_are_misses=FLAGS.missing == "miss",
        **FLAGS.given("predictions", "model", "seen"),
    )
    print(json.dumps(document.facts, indent=2) if FLAGS.json else document)
