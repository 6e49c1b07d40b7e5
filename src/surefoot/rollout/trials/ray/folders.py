"""Moving a run's folder to a node, and back at each checkpoint, a few megabytes at a time."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from surefoot.runs.atomic import remove, replacing
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.writing import set_aside

Listing = dict[str, tuple[int, int, int]]
"""Files, by their names within a folder. The numbers change whenever a file does."""
_CHUNK_BYTES = 2**22
# Replaced in this order, the folder can be resumed after any one file.
_ORDER = (
    *("events.*", "config.json", "teacher.*", "logs/*", "*.csv"),
    *("checkpoints/blocks/*", "checkpoints/*", "meta.json", "*"),
)


class NodeFolder:
    """A node's copy of a run's folder. The trial trains on while a snapshot of it is fetched."""

    def __init__(self, root: Path) -> None:
        self.run, self._snapshot = RunFolder(root), root.parent / ".snapshot"
        self._checkpoints: Listing = {}  # Those of the last snapshot.
        shutil.rmtree(root.parent, ignore_errors=True)

    def append(self, name: str, chunk: bytes) -> None:
        """Take a part of a file."""
        (self.run.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.run.root / name).open("ab") as file:
            file.write(chunk)

    def read(self, name: str, offset: int) -> bytes:
        """A part of a file of the snapshot."""
        return _read_chunk(self._snapshot / name, offset)

    def snapshot(self, has_ended: bool) -> Listing | None:
        """The files of a new snapshot, if the trial has ended or has saved since the last one.

        It is made of hard links, which keep a checkpoint that the trial then drops. One during
        which the checkpoints changed is given up, so it is just what a kill could have left.
        """
        try:
            checkpoints = self._list_checkpoints()
            if has_ended or checkpoints != self._checkpoints:
                shutil.rmtree(self._snapshot, ignore_errors=True)
                for name in (files := list_files(self.run)):
                    (self._snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link((self.run.root / name).resolve(), self._snapshot / name)
                if self._list_checkpoints() == checkpoints:
                    self._checkpoints = checkpoints
                    return files
        except FileNotFoundError:
            if has_ended:
                raise
        return None

    def _list_checkpoints(self) -> Listing:
        return {file.name: _stamp(file) for file in self.run.checkpoints.files()}


class HomeFolder:
    """The user's own folder of a run that trains on a node. `call` reaches its `NodeFolder`."""

    def __init__(self, run: RunFolder, call: Callable[..., Any]) -> None:
        self._run, self._call = run, call
        self._here = list_files(run)
        self.on_node: Listing = {}

    def send(self) -> None:
        """Give the node all of it."""
        self._run.checkpoints.clear_leftovers()
        for name in self._here:
            for chunk in _chunks(partial(_read_chunk, self._run.root / name)):
                self._call("append", name, chunk)

    def fetch(self, snapshot: Listing) -> None:
        """Take what has changed. No file is replaced until all have arrived."""
        root = self._run.root
        changed = [name for name in snapshot if snapshot[name] != self.on_node.get(name)]
        for link in filter(Path.is_symlink, root.glob("before-resume-*")):
            link.unlink()  # The trust check does not cover these.
        with ExitStack() as arrivals:  # Leaving it replaces the files, the last to arrive first.
            for name in sorted(changed, key=self._rank, reverse=True):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                with arrivals.enter_context(replacing(root / name)).open("wb") as file:
                    file.writelines(_chunks(partial(self._call, "read", name)))
            for name, stamp in list_files(self._run).items():
                if name.endswith(".csv") and name in changed and stamp != self._here.get(name):
                    set_aside(root / name)
        for name in sorted(self.on_node.keys() - snapshot.keys()):  # A block after its checkpoint.
            remove(root / name)
        self._here |= {name: _stamp(root / name) for name in changed}
        self.on_node = snapshot

    def _rank(self, name: str) -> int:
        if name.endswith(".csv") and name not in self._here:
            return len(_ORDER)  # A run that has results and no checkpoint is not resumed.
        return next(rank for rank, own in enumerate(_ORDER) if fnmatch(name, own))


def list_files(run: RunFolder) -> Listing:
    """All of a run's files, but for its lock and those that are half written."""
    folders = [run.root, *(run.root / link.relative_to(run.path) for link in run.linked_folders())]
    return {
        file.relative_to(run.root).as_posix(): _stamp(file)
        for folder in folders
        for file in folder.rglob("*")
        if file.is_file() and not (file.name.startswith(".") or file.suffix == ".tmp")
    }


def _stamp(file: Path) -> tuple[int, int, int]:
    facts = file.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


def _read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)


def _chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    for offset in itertools.count(0, _CHUNK_BYTES):
        yield (chunk := read(offset))
        if len(chunk) < _CHUNK_BYTES:
            return
