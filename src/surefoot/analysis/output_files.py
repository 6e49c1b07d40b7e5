"""The files that the user asks for with `out`."""

from collections.abc import Collection
from pathlib import Path

from surefoot.errors import InputError
from surefoot.runs.folder import PathLike


def file_kind(path: PathLike, kinds: Collection[str]) -> str:
    """The file's extension, which must be one of `kinds`."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in kinds:
        endings = ", ".join(f".{name}" for name in kinds)
        raise InputError(f"Cannot tell what to write to {path}. End its name in one of: {endings}")
    return kind


def write_file(path: PathLike, content: bytes) -> None:
    """Write the file, and make its folder if need be."""
    file = Path(path).expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
