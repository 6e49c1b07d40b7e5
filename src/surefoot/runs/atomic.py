"""Writing a run's files: a crash leaves the old one or the new one, and no link is followed."""

import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, TypeVar

from safetensors import SafetensorError

from surefoot.core.errors import TrainingError

logger = logging.getLogger("surefoot")
Result = TypeVar("Result")
_PAUSES = (0.02, 0.05, 0.1, 0.25, 0.5)  # A virus scanner or a viewer lets go within these.
# More for a file that the work cannot do without. On other systems, a refusal is for good.
_LONG_PAUSES = (1.0,) * 60 if sys.platform == "win32" else ()
_is_needed = ContextVar("is_needed", default=True)


class FileInUseError(TrainingError):
    """A file cannot be changed, as on Windows while another program has it open."""


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Turn a failed write, such as on a full disk, into one clear error."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise TrainingError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}. What was saved "
            "before is whole. If the disk is full, free some space, then resume the run."
        ) from error


def patiently(path: Path, change: Callable[[], Result]) -> Result:
    """Call `change`, and retry while another program has `path` open. Less so if `tolerated`."""
    for number, pause in enumerate(_PAUSES + _LONG_PAUSES if _is_needed.get() else _PAUSES):
        with suppress(PermissionError):
            return change()
        if number == len(_PAUSES):
            logger.warning("Waiting up to a minute for another program to close %s.", path)
        time.sleep(pause)
    try:
        return change()
    except PermissionError as error:
        raise FileInUseError(
            f"Cannot use {path}: it is open in another program, or read-only ({error.strerror})."
        ) from error


def wait_until_readable(path: Path) -> None:
    """Wait for a Windows virus scanner to let go, so that the file is not taken for damaged."""
    if sys.platform == "win32" and path.is_file():
        patiently(path, lambda: path.open("rb")).close()


class FilesInUse:
    """The files that other programs have open. Training goes on, with one warning for each."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    @contextmanager
    def tolerated(self, remedy: str) -> Iterator[None]:
        """Turn a `FileInUseError` into a warning that ends in `remedy`."""
        token = _is_needed.set(False)
        try:
            yield
        except FileInUseError as error:
            if str(error) not in self._warned:
                self._warned.add(str(error))
                logger.warning("%s %s", error, remedy)
        finally:
            _is_needed.reset(token)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give the name of a temporary file to write; then sync it, and move it over `path`."""
    temporary = path.with_name(path.name + ".tmp")
    with reporting_write_errors(path):
        try:
            # It may be a link to a file elsewhere.
            patiently(path, lambda: temporary.unlink(missing_ok=True))
            yield temporary
            with patiently(path, lambda: temporary.open("rb+")) as written:
                _sync_to_disk(written.fileno())
            patiently(path, lambda: temporary.replace(path))
        finally:
            with suppress(OSError):
                temporary.unlink()
    _sync_folder(path.parent)


def open_to_append(path: Path) -> IO[bytes]:
    """Open the folder's own file of that name, in place of any link to another."""
    if path.is_symlink() or path.is_fifo():
        path.unlink()
    elif path.is_file() and (facts := path.stat()).st_nlink > 1 and facts.st_size:
        with replacing(path) as copy:
            shutil.copyfile(path, copy)
    no_links = getattr(os, "O_NOFOLLOW", 0)
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags | no_links, 0o666))


def remove(path: Path) -> None:
    """Delete a file, if it is there."""
    with reporting_write_errors(path):
        patiently(path, lambda: path.unlink(missing_ok=True))


def write_json(path: Path, data: object) -> None:
    """Write readable JSON, atomically."""
    text = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    with replacing(path) as temporary:
        # The bytes of a file's name that are not UTF-8 become JSON's own escapes.
        temporary.write_text(text, "utf-8", "backslashreplace")


def _sync_to_disk(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There it reaches only the drive's cache.
        import fcntl

        with suppress(OSError):  # A network drive cannot do more.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
