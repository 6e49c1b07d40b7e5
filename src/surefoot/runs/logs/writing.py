"""Keeping a CSV file up to date with a table, without losing anything that the user put in it."""

import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from surefoot.runs.atomic import (
    FileInUseError,
    FilesInUse,
    open_to_append,
    patiently,
    remove,
    replacing,
    reporting_write_errors,
)
from surefoot.runs.logs.reading import stand_in
from surefoot.runs.logs.resuming import ResumedLog
from surefoot.runs.logs.sheet import csv_line, header_line

logger = logging.getLogger("surefoot")


class LogFile:
    """The first `flush` rewrites the file, as does any after a new column. The others append."""

    def __init__(self, path: Path, log: ResumedLog) -> None:
        self._path, self._table, self._notes = path, log.table, log.notes
        self._needs_copy = log.needs_copy
        self._rows_written = self._columns_written = 0
        self._is_in_use, self._in_use = False, FilesInUse()
        self._stamp = self._read_stamp()
        if stand_in(path).is_file() and path.is_file():
            self._needs_copy |= not stand_in(path).read_bytes().startswith(path.read_bytes())

    def flush(self, sync: bool = False) -> None:
        """Write the new rows. With `sync`, all rows are on disk after it, in some file."""
        is_new = len(self._table) > self._rows_written or not self._columns_written
        if not sync and (self._is_in_use or not is_new):
            return
        remedy = f"Until it is free, its rows go to {stand_in(self._path).name} at each checkpoint."
        with self._in_use.tolerated(remedy), reporting_write_errors(self._path):
            try:
                self._write(sync)
            except FileInUseError:
                self._is_in_use = True
                self._write_all(stand_in(self._path))
                raise

    def _write(self, sync: bool) -> None:
        path, table = self._path, self._table
        is_appendable = len(table.columns) == self._columns_written
        if (stamp := self._read_stamp()) != self._stamp:  # A spreadsheet has saved over it.
            self._needs_copy, self._stamp, is_appendable = stamp is not None, stamp, False
        if self._needs_copy:
            self._keep_copy()
        self._columns_written = 0  # If this fails halfway, the next call rewrites.
        try:
            if is_appendable:
                with patiently(path, lambda: open_to_append(path)) as file:
                    file.write(b"".join(self._lines(self._rows_written)))
                    if sync:
                        file.flush()
                        os.fsync(file.fileno())
            else:
                self._write_all(path)
                remove(stand_in(path))
        finally:
            self._stamp = self._read_stamp()
        self._rows_written, self._columns_written = len(table), len(table.columns)
        self._is_in_use = False

    def _write_all(self, path: Path) -> None:
        own = self._table.columns
        names = [*own, *(f"{name} (added)" if name in own else name for name in self._notes)]
        with replacing(path) as temporary, temporary.open("wb") as file:
            file.write(header_line(names).encode(errors="surrogateescape"))
            file.writelines(self._lines(0))

    def _lines(self, start: int) -> Iterator[bytes]:
        if not self._notes:
            return self._table.lines(start)
        return map(self._with_notes, itertools.count(start), self._table.lines(start))

    def _with_notes(self, row: int, line: bytes) -> bytes:
        cells = [cells[row] if row < len(cells) else "" for cells in self._notes.values()]
        return line[:-1] + f"{csv_line(['', *cells])}\n".encode(errors="surrogateescape")

    def _read_stamp(self) -> tuple[int, int] | None:
        """Not its time, which a network file system may change after the write."""
        try:
            facts = self._path.lstat()
        except FileNotFoundError:
            return None
        return facts.st_size, facts.st_ino

    def _keep_copy(self) -> None:
        names = (self._path.with_suffix(f".edited-{number}.csv") for number in itertools.count(1))
        copy = next(name for name in names if not os.path.lexists(name))
        if self._path.is_file():
            with replacing(copy) as temporary:
                patiently(self._path, lambda: shutil.copyfile(self._path, temporary))
            logger.warning("%s was edited. Your version is kept as %s.", self._path, copy.name)
        self._needs_copy = False
