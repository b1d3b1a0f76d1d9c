"""Usage: vmrjax fetch NAME [NAME ...] [--mirror=URL]

Downloads word vectors or a dataset's annotations into $VMRJAX_HOME (by default ~/.cache/vmrjax), where the presets
find them, or a model into Hugging Face's cache. An interrupted download goes on when the command is repeated.

Names: {names}

Encoders, and the models for speech:
{encoders}
"""

from vmrjax._support.downloads import ANNOTATION_SETS, VECTOR_SETS
from vmrjax._support.errors import UserError, check_known
from vmrjax.cli.arguments import Flags
from vmrjax.data.published_encoders import ENCODERS, SENTENCE_ENCODER, WHISPERS
from vmrjax.video.encoders.files import published_folder

_MODELS = ENCODERS | {"minilm": SENTENCE_ENCODER} | WHISPERS
_KNOWN = [*VECTOR_SETS, *ANNOTATION_SETS, *_MODELS]
_LISTED = "\n".join(f"  {name:<21}{one.repository} ({one.size}, {one.licence})" for name, one in _MODELS.items())

FLAGS = Flags(__doc__.format(names=", ".join(_KNOWN), encoders=_LISTED), takes=["positional"])
FLAGS.string("mirror", None, "Another address under which the same file names are served.")


def run() -> None:
    if not (names := FLAGS.positional):
        raise UserError(f"Name what to fetch: {', '.join(_KNOWN)}.")
    for name in names:
        check_known(name, _KNOWN, f"Cannot fetch '{name}'")
    if FLAGS.mirror and _MODELS.keys() & names:
        raise UserError("--mirror does not serve encoders. Set HF_ENDPOINT to another hub's address instead.")
    from vmrjax.data.fetch import fetch

    for name in names:
        print(published_folder(_MODELS[name]) if name in _MODELS else fetch(name, FLAGS.mirror))
