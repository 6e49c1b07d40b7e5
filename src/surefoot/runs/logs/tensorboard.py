"""A run's tables as TensorBoard events."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from surefoot.core.errors import printable
from surefoot.runs.atomic import FilesInUse, open_to_append, remove, reporting_write_errors
from surefoot.runs.logs.tables import Table

_PACKAGE = "tensorboardX"
_GROUPS = {"episodes": "episode", "updates": "update", "evals": "eval"}
_NOT_PLOTTED = ("step", "episode", "seconds")
# TensorBoard shows at most a few thousand points. Past this many rows, the gap between the rows
# that are written grows by one for each further lot, so the file stays small.
_ROWS_IN_FULL = 5000


def thinned_rows(
    tables: Mapping[str, Table], next_rows: dict[str, int]
) -> Iterator[tuple[int, dict[str, float]]]:
    """The step and the tagged values of each row from `next_rows` on, which it moves along."""
    for name, table in tables.items():
        while (index := next_rows[name]) < len(table):
            next_rows[name] += 1 + index // _ROWS_IN_FULL
            row = table[index]
            plotted = (key for key in row if key not in _NOT_PLOTTED)
            yield row["step"], {f"{_GROUPS[name]}/{key}": row[key] for key in plotted}


class EventFile:
    """A run's TensorBoard file. It is written afresh on resuming, so no point is there twice."""

    def __init__(self, folder: Path, tables: Mapping[str, Table]) -> None:
        self._tables, self._next_rows = tables, dict.fromkeys(tables, 0)
        self._path = folder / f"events.out.tfevents.{int(time.time())}.surefoot"
        self._unwritten, self._in_use = [_record({}, file_version="brain.Event:2")], FilesInUse()
        for earlier in folder.glob("events.out.tfevents.*.surefoot"):
            with self._in_use.tolerated("TensorBoard may show some points twice."):
                remove(earlier)

    def flush(self) -> None:
        """Append the new rows. A resumed run writes them all again, so they need no fsync."""
        rows = thinned_rows(self._tables, self._next_rows)
        self._unwritten += (_record(values, step=step) for step, values in rows)
        if self._unwritten:
            # While another program has the file open, the rows wait for the next call.
            with reporting_write_errors(self._path), suppress(PermissionError):
                with open_to_append(self._path) as file:
                    file.writelines(self._unwritten)
                self._unwritten = []


def _record(values: Mapping[str, float], **fields: Any) -> bytes:
    """An event as the file holds it: its length and its bytes, each followed by a checksum."""
    event = _part_of_tensorboardx("proto.event_pb2").Event(wall_time=time.time(), **fields)
    for tag, value in values.items():
        event.summary.value.add(tag=printable(tag), simple_value=value)
    parts = event.ByteSize().to_bytes(8, "little"), event.SerializeToString()
    return b"".join(part + _checksum(part) for part in parts)


def _checksum(data: bytes) -> bytes:
    """The masked CRC of a TFRecord."""
    crc = _part_of_tensorboardx("crc32c").crc32c(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


@cache
def _part_of_tensorboardx(name: str) -> ModuleType:
    """One module, without the package's own imports: any PyTorch, and the clouds' clients."""
    if _PACKAGE in sys.modules or not (spec := find_spec(_PACKAGE)):
        return import_module(f"{_PACKAGE}.{name}")
    sys.modules[_PACKAGE] = module_from_spec(spec)
    try:
        return import_module(f"{_PACKAGE}.{name}")
    finally:
        del sys.modules[_PACKAGE]  # The user's own import then gets all of it.
