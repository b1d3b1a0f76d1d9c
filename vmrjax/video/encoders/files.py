"""Finds an encoder's files: in a folder, in Hugging Face's cache, or, if that is allowed, by downloading them."""

import logging
from pathlib import Path

from vmrjax._support.errors import UserError, first_line, suggestion
from vmrjax._support.extras import require
from vmrjax.data.published_encoders import ENCODERS, SETTINGS, WHISPERS, Published, short_name

_log = logging.getLogger(__name__)


def encoder_folder(encoder: str, may_download: bool) -> Path:
    """Returns the folder of an encoder's files. If they are here already, the hub is not asked."""
    if not (name := short_name(encoder)):
        return _own_folder(encoder)
    published = ENCODERS[name]
    if folder := published_folder(published) if may_download else _cached_folder(published):
        return folder
    raise UserError(
        f"This needs the encoder {published.repository}, which is not on this machine. "
        f"Run `vmrjax fetch {name}`, a download of {published.size}."
    )


def published_folder(published: Published) -> Path:
    """Returns the folder of a model's first file, after a download if the model is not here."""
    return _cached_folder(published) or _download(published)


def first_file(folder: Path, *names: str) -> Path:
    """Returns the first of those files that an encoder's folder has."""
    if found := [folder / name for name in names if (folder / name).is_file()]:
        return found[0]
    raise UserError(f"{folder}: this encoder's folder needs {' or '.join(names)}. Copy that from the model's page.")


def check_takes_pictures(encoder: str) -> None:
    """Refuses a published encoder of sentences alone, before it is downloaded."""
    if (name := short_name(encoder)) and not ENCODERS[name].takes_pictures:
        raise no_pictures(name)


def no_pictures(encoder: str) -> UserError:
    return UserError(
        f"{encoder} reads only sentences, for features that CLIP has made already, and cannot encode a video. "
        "Give a file of such features, or name the encoder clip."
    )


def _cached_folder(published: Published) -> Path | None:
    require("video")
    from huggingface_hub import try_to_load_from_cache

    found = [
        try_to_load_from_cache(published.repository, file, revision=published.revision) for file in published.files
    ]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def _own_folder(encoder: str) -> Path:
    folder = Path(encoder).expanduser()
    if not folder.is_dir():
        known = [*ENCODERS, *(known.repository for known in ENCODERS.values())]
        raise UserError(f"{encoder}: no such encoder or folder. {suggestion(encoder, known)}")
    first_file(folder, SETTINGS)
    return folder


def _download(encoder: Published) -> Path:
    from huggingface_hub import constants, hf_hub_download

    _log.info(
        "Downloading the model %s (%s, %s) from %s into %s. This happens once",
        *(encoder.repository, encoder.size, encoder.licence, constants.ENDPOINT, constants.HF_HUB_CACHE),
    )
    try:
        # These models are public, and the hub may be anyone's mirror, so the user's token stays here.
        paths = [
            hf_hub_download(encoder.repository, file, revision=encoder.revision, token=False) for file in encoder.files
        ]
    except Exception as error:
        cause = first_line(error.__cause__ or error)
        flag = "as the encoder" if short_name(encoder.repository) else "in --whisper" * (encoder in WHISPERS.values())
        by_hand = f", or put {', '.join(encoder.files)} in a folder and name that {flag}" if flag else ""
        raise UserError(
            f"The download of {encoder.repository} failed: {cause}. Repeat the command to try again{by_hand}."
        ) from None
    return Path(paths[0]).parent
