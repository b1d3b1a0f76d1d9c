"""Usage: vmrjax fetch NAME [NAME ...] [--mirror=URL]

Downloads word vectors or a dataset's annotations into $VMRJAX_HOME (by default ~/.cache/vmrjax), where the presets
find them, or an encoder into Hugging Face's cache. An interrupted download goes on when the command is repeated.

Names: {names}

Encoders:
{encoders}
"""

from collections.abc import Sequence

from absl import flags

from vmrjax._support.downloads import ANNOTATION_SETS, VECTOR_SETS
from vmrjax._support.errors import UserError, check_known
from vmrjax.cli.arguments import parse
from vmrjax.video.encoders.files import ENCODERS, encoder_folder

FLAGS = flags.FlagValues()
flags.DEFINE_string("mirror", None, "Another address under which the same file names are served.", flag_values=FLAGS)


def run(arguments: Sequence[str]) -> None:
    known = [*VECTOR_SETS, *ANNOTATION_SETS, *ENCODERS]
    names: list[str] = []
    encoders = "\n".join(f"  {name:<21}{one.repository} ({one.size}, {one.licence})" for name, one in ENCODERS.items())
    parse(FLAGS, arguments, __doc__.format(names=", ".join(known), encoders=encoders), positional=names)
    if not names:
        raise UserError(f"Name what to fetch: {', '.join(known)}.")
    for name in names:
        check_known(name, known, f"Cannot fetch '{name}'")
    if FLAGS.mirror and ENCODERS.keys() & names:
        raise UserError("--mirror does not serve encoders. Set HF_ENDPOINT to another hub's address instead.")
    from vmrjax.data.fetch import fetch

    for name in names:
        print(encoder_folder(name, may_download=True) if name in ENCODERS else fetch(name, FLAGS.mirror))
