"""The one stored format: a tree of JSON data and arrays in a checksummed safetensors file."""

import errno
import json
import math
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from surefoot.core.errors import InputError
from surefoot.runs.atomic import patiently, replacing, wait_until_readable
from surefoot.runs.format import FORMAT
from surefoot.runs.format.migrations import migrate

_TENSOR = "$tensor"
_PIECE_BYTES = 16 * 2**20


class UnreadableError(InputError):
    """A stored file is missing, damaged, or not one that this version can read."""


@dataclass(frozen=True)
class Bulk:
    """Replay's rows, left in their file to be read a piece at a time."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        # Opened for each piece, as all that is read through one mapping stays resident.
        with safe_open(self.path, "numpy") as file:
            return file.get_slice(self.name)[slice(*rows.indices(len(self))[:2])]


def pieces(n_rows: int, row_bytes: int) -> Iterator[slice]:
    """Ranges of rows that are small enough to hold a second copy of."""
    step = max(_PIECE_BYTES // max(row_bytes, 1), 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def check_format(found: object, path: Path) -> int:
    """The number of a file's format. What a later version of Surefoot has written is refused."""
    if not (text := str(found)).isdecimal() or int(text) < 1:
        raise UnreadableError(f"{path} is damaged: its format version is {found!r:.40}.")
    if int(text) > FORMAT:
        raise UnreadableError(
            f"{path} has format {found}, which is newer than this Surefoot's {FORMAT}. "
            "Upgrade Surefoot to read it."
        )
    return int(text)


def write_tree(path: Path, kind: str, tree: Mapping[str, Any]) -> int:
    """Write `tree` atomically, straight from its arrays' memory. Gives its checksum."""
    tensors: dict[str, np.ndarray] = {}

    def set_arrays_aside(node: Any, name: str) -> Any:
        if isinstance(node, np.ndarray):
            tensors[name] = np.asarray(node, order="C")
            return {_TENSOR: name}
        prefix = f"{name}." if name else ""
        if isinstance(node, Mapping):
            return {key: set_arrays_aside(item, f"{prefix}{key}") for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [set_arrays_aside(item, f"{prefix}{i}") for i, item in enumerate(node)]
        return node

    text = json.dumps(set_arrays_aside(tree, ""))
    checksum = _checksum(text, tensors)
    # One entry, since safetensors writes several in no fixed order.
    header = f'{{"format": {FORMAT}, "kind": "{kind}", "crc32": {checksum}}}\n{text}'
    with replacing(path) as temporary:
        temporary.touch()
        permissions = temporary.stat().st_mode
        patiently(path, lambda: _save(tensors, temporary, header))
        temporary.chmod(permissions)  # safetensors makes its files private to their owner.
    return checksum


def _save(tensors: dict[str, np.ndarray], path: Path, header: str) -> None:
    try:
        save_file(tensors, path, {"surefoot": header})
    except SafetensorError as error:  # Only its text tells that Windows has the file in use.
        if sys.platform == "win32" and re.search(r"os error (5|32)\)", str(error)):
            raise PermissionError(errno.EACCES, str(error)) from error
        raise


def read_tree(path: Path, kind: str, checksum: int | None = None) -> dict[str, Any]:
    """Read and verify what `write_tree` wrote. `checksum` is the one that it must have."""
    with _opened(path, kind) as (file, header, text):
        tensors = {name: _tensor(path, file, name) for name in file.keys()}  # noqa: SIM118
        found = _checksum(text, tensors)
        if header["crc32"] != found or checksum not in (None, found):
            raise ValueError("its checksum does not match")
        return _migrated(text, header, tensors.__getitem__)


def _tensor(path: Path, file: safe_open, name: str) -> np.ndarray | Bulk:
    shape = tuple(file.get_slice(name).get_shape())
    is_replay = ".replay.rows." in name or ".replay.memories.rows." in name
    if not is_replay or 4 * math.prod(shape) <= _PIECE_BYTES:
        return file.get_tensor(name)
    return Bulk(path, name, shape, file.get_slice(name)[:1].dtype)


def read_outline(path: Path, kind: str) -> dict[str, Any]:
    """The tree with an empty array for each tensor, unverified."""
    with _opened(path, kind) as (_, header, text):
        return _migrated(text, header, lambda _: np.zeros(0))


def kind_of(path: Path, *kinds: str) -> str:
    """Which of these a file is. An error calls it by the first."""
    with _opened(path, *kinds) as (_, header, _):
        return str(header["kind"])


def _migrated(text: str, header: dict[str, Any], tensor: Callable[[str], Any]) -> dict[str, Any]:
    tree = json.loads(text, object_hook=lambda d: tensor(d[_TENSOR]) if _TENSOR in d else d)
    return migrate(header["kind"], tree, int(header["format"]))


@contextmanager
def _opened(path: Path, kind: str, *others: str) -> Iterator[tuple[safe_open, dict[str, Any], str]]:
    try:
        wait_until_readable(path)
        with safe_open(path, "numpy") as file:
            first_line, _, text = (file.metadata() or {}).get("surefoot", "{}").partition("\n")
            header = json.loads(first_line)
            if "format" in header:
                check_format(header["format"], path)
            if header.get("kind") not in (kind, *others):
                raise UnreadableError(f"{path} is not a Surefoot {kind} file.")
            yield file, header, text
    except FileNotFoundError:
        raise UnreadableError(f"{path} does not exist.") from None
    except (SafetensorError, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise UnreadableError(
            f"{path} is damaged, cut off, or not a Surefoot {kind} file ({error}). "
            "Surefoot reads only safetensors, never a pickle."
        ) from None


def _checksum(text: str, tensors: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), checksum)
        row_bytes = math.prod(tensor.shape[1:]) * tensor.dtype.itemsize
        for rows in pieces(len(tensor), row_bytes) if tensor.shape else [...]:
            checksum = zlib.crc32(tensor[rows].reshape(-1).view(np.uint8).data, checksum)
    return checksum
