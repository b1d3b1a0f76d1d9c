"""Downloads word vectors and annotations on request. Each gets its final name only once it is whole and checked."""

import logging
import re
import shutil
import zipfile
import zlib
from http import HTTPStatus
from pathlib import Path

import filelock
import requests

from vmrjax._support.downloads import ANNOTATION_SETS, VECTOR_SETS, AnnotationSet, VectorSet, fetched_folder
from vmrjax._support.errors import MachineError, UserError, file_errors
from vmrjax._support.progress import progress_bar
from vmrjax.data.annotations.benchmarks import LAYOUTS, read_benchmark
from vmrjax.data.text.glove import read_vectors

_CHUNK = 1 << 16
_TIMEOUT_SECONDS = 60
_GLOVE_WIDTH = 300
_ANSWERS_TO_A_RANGE = (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)

_log = logging.getLogger(__name__)


def fetch(name: str, mirror: str | None = None) -> Path:
    """Downloads a set and returns its folder. `mirror` is another address that serves the same file names."""
    source = VECTOR_SETS.get(name) or ANNOTATION_SETS[name]
    folder = fetched_folder(name)
    staging = folder.with_name(f"{name}.partial")
    with file_errors(folder, "store the download", "Set VMRJAX_HOME to a folder with room to write in."):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_name(f"{name}.lock")):
            if folder.exists():
                _log.info("%s is here already. Delete its folder to fetch it again.", name)
                return folder
            staging.mkdir(exist_ok=True)
            site = (mirror or source.site).rstrip("/")
            _log.info("Fetching %s from %s. %s", name, site, source.note)
            for file in _files(name, source):
                _download(f"{site}/{file}", staging / file)
            try:
                if isinstance(source, VectorSet):
                    _unpack_vectors(source, staging)
                else:
                    _check_annotations(name, source, staging)
            except MachineError:
                raise
            except UserError as error:
                shutil.rmtree(staging)
                raise UserError(f"What arrived from {site} is not {name}, and was deleted: {error}") from None
            staging.rename(folder)
    return folder


def _files(name: str, source: VectorSet | AnnotationSet) -> list[str]:
    return [source.archive] if isinstance(source, VectorSet) else [*LAYOUTS[name][0].values(), *source.other_files]


def _download(url: str, path: Path) -> None:
    """Carries on from where an earlier attempt stopped, and tries again for as long as each attempt gets further."""
    partial, version = path.with_name(f"{path.name}.part"), path.with_name(f"{path.name}.version")
    furthest = _size(partial)
    while not path.exists():
        try:
            _continue_download(url, partial, version)
        except requests.RequestException as error:
            if _size(partial) <= furthest:
                cause = str(error) if isinstance(error, requests.HTTPError) else type(error).__name__
                raise UserError(
                    f"{url}: the download failed ({cause}) with {_size(partial):,} bytes kept. Repeat the command to "
                    "go on, or name another site with --mirror=URL."
                ) from None
            furthest = _size(partial)
        else:
            partial.rename(path)
            version.unlink()


def _continue_download(url: str, partial: Path, version: Path) -> None:
    # Ranges and lengths count the bytes as they are sent, so they must not be compressed on the way.
    headers = {"Accept-Encoding": "identity"}
    if _size(partial) and _size(version):
        # If the file has changed since, the server sends all of it.
        headers |= {"Range": f"bytes={_size(partial)}-", "If-Range": version.read_text()}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        sent_range = re.match(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        is_partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
        is_rest = is_partial and sent_range is not None and int(sent_range[1]) == _size(partial)
        if "Range" in headers and response.status_code in _ANSWERS_TO_A_RANGE and not is_rest:
            partial.unlink()
            _continue_download(url, partial, version)
            return
        response.raise_for_status()
        length = response.headers.get("Content-Length", "") if "Content-Encoding" not in response.headers else ""
        total = int(sent_range[2]) if sent_range else int(length) if length.isdigit() else None
        with partial.open("ab" if is_rest else "wb") as file:
            version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
            with progress_bar(total, partial.stem, "B", initial=file.tell(), unit_scale=True) as bar:
                for chunk in response.iter_content(_CHUNK):
                    bar.update(file.write(chunk))
    if total is not None and _size(partial) != total:
        raise requests.ConnectionError


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _unpack_vectors(source: VectorSet, folder: Path) -> None:
    """Unpacks the vectors, which verifies the archive's checksum, and checks their width."""
    try:
        with zipfile.ZipFile(folder / source.archive) as archive:
            size = archive.getinfo(source.file).file_size
            with (
                archive.open(source.file) as packed,
                (folder / source.file).open("wb") as file,
                progress_bar(size, "Unpacking", "B", unit_scale=True) as bar,
            ):
                while chunk := packed.read(_CHUNK):
                    bar.update(file.write(chunk))
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError) as error:
        raise UserError(f"{source.archive}: {error}.") from None
    vectors, width = read_vectors(folder / source.file, {"the"})
    if not vectors or width != _GLOVE_WIDTH:
        raise UserError(f"{source.file} does not hold English word vectors of width {_GLOVE_WIDTH}.")
    (folder / source.archive).unlink()


def _check_annotations(name: str, source: AnnotationSet, folder: Path) -> None:
    for split, file in read_benchmark(name, str(folder)).items():
        if len(file.queries) != source.queries.get(split, len(file.queries)):
            raise UserError(f"{file.name} has {len(file.queries):,} queries, not {source.queries[split]:,}.")
        if any(query.duration is None for query in file.queries):
            raise UserError(f"some videos of {file.name} have no duration.")
