"""Usage: vmrjax inspect --annotations=FILE [--features=PATH] [--json] [--config.data.NAME=VALUE ...]

Shows how a table, or a folder of them, was read, and whether the features go with it.
To say that a moment is not in a video, write `absent` as its start.

Where a file is ambiguous, the message names one of these. `train` and `score` take them too.
  --config.data.video_column=NAME       also sentence_, start_, end_, length_, duration_ and split_column
  --config.data.spans_column=NAME       one column with both times: [2.4, 9.4] or 2.4-9.4
  --config.data.records=PATH            where nested JSON has its queries, as in 'database.*.annotations.*'
  --config.data.time_unit=seconds|milliseconds|minutes|hours|frames
  --config.data.label_frame_rate=RATE   for frames, and for timecodes such as 00:01:23:10
  --config.data.videos=FOLDER           the videos, from whose own start timecodes count
  --config.data.start_timecode=01:00:00:00   or the one start of all
  --config.data.clock=m:s|h:m           what a time with one colon means
  --config.data.decimal=point|comma
  --config.data.encoding=NAME
  --config.data.sheet=NAME
  --config.data.seconds_per_row=SECONDS durations from the features' lengths
"""

import json

from vmrjax._support.errors import UserError
from vmrjax.cli.arguments import Flags
from vmrjax.config.settings import Settings

FLAGS = Flags(__doc__, takes=["overrides"])
FLAGS.string("annotations", None, "An annotation file, or a folder of them.")
FLAGS.string("features", None, "Features to check against the annotations.")
FLAGS.switch("json", False, "Print everything, with every row, as JSON.")


def run() -> None:
    overrides = FLAGS.overrides | FLAGS.given("annotations", "features", prefix="data.")
    settings = Settings().overridden(overrides)
    if not settings.data.annotations:
        raise UserError(f"--annotations is required. {FLAGS['annotations'].help}")
    from vmrjax.data.inspection import describe, inspect

    found = inspect(settings.data)
    print(json.dumps(found, indent=2) if FLAGS.json else describe(found))
