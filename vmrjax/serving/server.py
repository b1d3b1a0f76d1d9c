"""`serve`: puts the archive, the labels and the teacher behind a socket."""

import contextlib
import logging
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette

from vmrjax._support.errors import UnreadableQueryError, UserError, file_errors
from vmrjax.config.loading import load_config
from vmrjax.inference.retriever import Retriever
from vmrjax.serving.api import Api
from vmrjax.serving.archive import Archive
from vmrjax.serving.guard import Guard, is_loopback
from vmrjax.serving.store import TABLE, LabelStore
from vmrjax.serving.teaching import Teacher
from vmrjax.storage.loading import load

_TOKEN = re.compile(r"[A-Za-z0-9._~-]{16,}")
_SECONDS_TO_FINISH = 3
_FOR_EXTRACT = ("encoder", "rate", "exact", "exclude", "transcribe", "language", "whisper")

_log = logging.getLogger(__name__)


class Options(NamedTuple):
    """The flags of `vmrjax serve`, and the settings for teaching."""

    video: Path
    out: Path | None = None
    videos: Path | None = None
    labels: Path | None = None
    model: Path | None = None
    encoder: str | None = None
    rate: float | None = None
    exact: bool | None = None
    exclude: Sequence[str] | None = None
    transcribe: bool | None = None
    language: str | None = None
    whisper: str | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    token: str = ""
    names: Sequence[str] = ()
    settings: Mapping[str, str] = {}


def serve(options: Options) -> None:
    """Serves until SIGINT or SIGTERM."""
    with prepared(options) as (server, listening):
        host, port = listening.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        print(f"Open {address}{'?token=TOKEN' if options.token else ''} in a browser. Ctrl-C stops it.", flush=True)
        server.run([listening])


@contextlib.contextmanager
def prepared(options: Options) -> Iterator[tuple[uvicorn.Server, socket.socket]]:
    """Yields a server to run on that socket. Whatever is wrong with the options is raised before."""
    _check_access(options)
    config = load_config("custom", dict(options.settings))

    def load_model(taught: Path | None) -> Retriever:
        return load(taught or options.model, encoder=options.encoder)

    with _listening(options.host, options.port) as listening:
        first = load_model(None)
        extraction = {name: value for name in _FOR_EXTRACT if (value := getattr(options, name)) is not None}
        archive = Archive(
            options.video, options.out, lambda folder: first.open_library(folder, videos=options.videos), **extraction
        )
        labels = LabelStore((options.labels or archive.folder / TABLE).resolve(), archive, config.data.encoding)
        settings = ({"data.encoder": options.encoder} if options.encoder else {}) | dict(options.settings)
        teacher = Teacher(labels.path.with_name(f".{labels.path.stem}.taught"), load_model, settings)
        _log.info("Labels are kept in %s", labels.path)
        if teacher.model:
            _log.info("The search uses the model that was taught, %s", teacher.model)
        names = [*options.names, *([options.host, socket.gethostname()] if options.token else [])]
        app = Guard(Starlette(routes=Api(archive, labels, teacher).routes()), options.token, names)
        web = uvicorn.Config(
            app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH
        )
        if (library := archive.shelf.library).videos:
            # This loads the encoder, and shows at once if it is the wrong one.
            with contextlib.suppress(UnreadableQueryError):
                teacher.retriever.search_library(library, "a video", 1)
        with archive.following(), contextlib.ExitStack() as stack:
            stack.callback(teacher.stop)
            yield uvicorn.Server(web), listening


def _check_access(options: Options) -> None:
    making = "Make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
    if not options.token and (options.names or not is_loopback(options.host)):
        raise UserError(
            "With --host or --name, others can reach the server, so it needs a token, in $VMRJAX_TOKEN or --token. "
            + making
        )
    if options.token and not _TOKEN.fullmatch(options.token):
        raise UserError(f"A token has at least 16 letters, digits, - or _. {making}")


def _listening(host: str, port: int) -> socket.socket:
    with file_errors(f"{host}:{port}", "listen there", "Choose another --port or --host."):
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
