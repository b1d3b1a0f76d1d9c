"""Usage: vmrjax score --annotations=FILE --predictions=FILE [--labels=clipped|as_written] [--json]

Metrics for any system's predictions. They are JSON Lines, in any order, of
  {"video": ID, "sentence": TEXT, "moments": [[START, END, SCORE], ...]}
with the best moment first, or in the layout of Moment-DETR, TimeChat, TimeLens, VideoMind, ActivityNet's challenge or
lmms-eval's log. A table's columns are named as for `vmrjax inspect`.

Where the labels say that a moment is absent, the right answer is a rejection:
"moments": [] or [[0, 0]], or a "presence" under 0.5.
"""

import json

from vmrjax.cli.arguments import MISSING_HELP, Flags

FLAGS = Flags(__doc__, required=("annotations", "predictions"), takes=["overrides"])
FLAGS.string("annotations", None, "The file of true moments.")
FLAGS.string("predictions", None, "The file of predicted moments.")
FLAGS.string("split", None, "The split to score, of a table that has several, or all.")
FLAGS.choice("missing", "error", ["error", "miss"], MISSING_HELP)
FLAGS.string("iid", None, "The --json output for the IID split, to add the drop from it.")
FLAGS.switch("json", False, "Print the metrics as JSON.")
_SETTINGS = {
    "labels": "clipped (to the video; the default) or as_written.",
    "ties": "An IoU equal to the threshold: miss, hit, or rounded. By default, the protocol's.",
    "protocol": "standard, didemo or qvhighlights. By default, that of the annotations' format.",
    "thresholds": "IoU thresholds, such as 0.3,0.5,0.7.",
    "ranks": "The n of R@n, such as 1,5.",
}
for _name, _help in _SETTINGS.items():
    FLAGS.string(_name, None, _help)


def run() -> None:
    overrides = FLAGS.overrides | FLAGS.given(*_SETTINGS, prefix="evaluation.")
    from vmrjax.analysis.scoring.scoring import drops_from, score
    from vmrjax.storage.results import score_table

    found = score(
        FLAGS.annotations, FLAGS.predictions, overrides, split=FLAGS.split, missing_are_misses=FLAGS.missing == "miss"
    )
    if FLAGS.iid:
        found |= drops_from(FLAGS.iid, found)
    print(json.dumps(found, indent=2) if FLAGS.json else score_table(found))
