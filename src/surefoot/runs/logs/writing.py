"""Writing a log as it grows: to the run's own record, and as a CSV file for the user."""

import itertools
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from surefoot.runs.atomic import (
    FilesInUse,
    open_to_append,
    patiently,
    replacing,
    reporting_write_errors,
)
from surefoot.runs.logs.recorded import recorded_bytes
from surefoot.runs.logs.tables import Table, csv_bytes

logger = logging.getLogger("surefoot")
_REMEDY = "No row is lost: close the file, and the next save or 'resume' writes them all."


class GrowingFile:
    """A file that follows a table. The first write, and any after a new column, rewrites it."""

    def __init__(
        self, path: Path, table: Table, encode: Callable[[Table, int | None], Iterator[bytes]]
    ) -> None:
        self.path, self._table, self._encode = path, table, encode
        self._n_rows = self._n_columns = 0
        self.size = self.checksum = 0  # Of all that has been written.

    @property
    def needs_rewriting(self) -> bool:
        """Whether the next write replaces the file."""
        return self._n_columns != len(self._table.columns)

    @property
    def is_behind(self) -> bool:
        """Whether the table has anything that the file lacks."""
        return self.needs_rewriting or self._n_rows < len(self._table)

    def start_over(self) -> None:
        """Have the next write replace the file."""
        self._n_columns = 0

    def write(self, sync: bool = False) -> None:
        """Bring the file up to date. With `sync`, it is on the disk afterwards."""
        path, rewrites = self.path, self.needs_rewriting
        content = b"".join(self._encode(self._table, None if rewrites else self._n_rows))
        self.start_over()  # In case this fails halfway.
        with reporting_write_errors(path):
            if rewrites:
                path.parent.mkdir(exist_ok=True)
                with replacing(path) as temporary:
                    temporary.write_bytes(content)
                self.size = self.checksum = 0
            else:
                with patiently(path, lambda: open_to_append(path)) as file:
                    file.write(content)
                    if sync:
                        file.flush()
                        os.fsync(file.fileno())
        self.size, self.checksum = self.size + len(content), zlib.crc32(content, self.checksum)
        self._n_rows, self._n_columns = len(self._table), len(self._table.columns)


class CsvExport:
    """A log's CSV file. One that the user has edited is set aside, and never written over."""

    def __init__(self, path: Path, table: Table, exported: Table) -> None:
        """`exported` has the rows that the file may already hold."""
        self._file, self._in_use = GrowingFile(path, table, csv_bytes), FilesInUse()
        self._is_blocked = False
        found, expected = _content(path), b"".join(csv_bytes(exported))
        self.lacks_rows = found != expected and expected.startswith(found)
        if expected.startswith(found):
            self._file.size, self._file.checksum = len(found), zlib.crc32(found)

    def flush(self, retry: bool = False) -> None:
        """Write the new rows. A file that was open in another program waits for `retry`."""
        if not self._file.is_behind or (self._is_blocked and not retry):
            return
        with self._in_use.tolerated(_REMEDY):
            self._is_blocked = True  # Unless the write gets through.
            with reporting_write_errors(self._file.path):
                if not self._is_as_written():
                    self._file.start_over()
                    set_aside(self._file.path)
            self._file.write()
            self._is_blocked = False

    def _is_as_written(self) -> bool:
        file = self._file
        if not file.path.is_file() or file.path.stat().st_size != file.size:
            return False
        # Adding rows destroys no edit, so only a rewrite needs the whole file read.
        return not file.needs_rewriting or zlib.crc32(_content(file.path)) == file.checksum


def set_aside(path: Path) -> None:
    """Keep a CSV file that the user has edited, under another name."""
    if path.is_symlink() or not _content(path):
        return
    names = (path.with_suffix(f".edited-{number}.csv") for number in itertools.count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    patiently(path, lambda: path.rename(copy))
    logger.warning("%s was edited. Your version is kept as %s.", path, copy.name)


class LogWriter:
    """The record and the CSV file of one log, both kept up to date with its table."""

    def __init__(self, record_file: Path, csv_file: Path, table: Table, exported: Table) -> None:
        self._record = GrowingFile(record_file, table, recorded_bytes)
        self._export = CsvExport(csv_file, table, exported)

    def flush(self, sync: bool = False) -> None:
        """Write the new rows. With `sync`, the record is on the disk afterwards."""
        if sync or self._record.is_behind:
            self._record.write(sync)
        self._export.flush(retry=sync)


def _content(path: Path) -> bytes:
    with reporting_write_errors(path):
        return patiently(path, path.read_bytes) if path.is_file() else b""
