"""A run's `checkpoints/` folder."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.runs.atomic import FilesInUse, patiently, remove, reporting_write_errors
from surefoot.runs.tensor_file import UnreadableError, read_outline, read_tree, write_tree

logger = logging.getLogger("surefoot")
_SUFFIX = ".safetensors"


@dataclass
class Snapshot:
    """All of a loop's state."""

    tree: dict[str, Any]  # JSON data and arrays.
    blocks: dict[str, np.ndarray] = field(default_factory=dict)  # Arrays that will never change.


class Checkpoints:
    """A run's checkpoints: a file for each, named for its step, and blocks that they share.

    A block is a large array that never changes, such as a part of image replay. It is written once.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._blocks_folder = folder / "blocks"
        self._checksums: dict[str, int] = {}  # Of the blocks on disk.
        self._in_use = FilesInUse()

    def files(self) -> list[Path]:
        """Every checkpoint, oldest first."""
        files = (file for file in self.folder.glob(f"*{_SUFFIX}") if file.stem.isdecimal())
        return sorted(files, key=lambda file: int(file.stem))

    def save(
        self, step: int, tree: Mapping[str, Any], blocks: Mapping[str, np.ndarray], keep: int
    ) -> None:
        """Write a checkpoint, and only then drop all but the last `keep`."""
        with reporting_write_errors(self.folder):
            (self._blocks_folder if blocks else self.folder).mkdir(parents=True, exist_ok=True)
        for name, block in blocks.items():
            if name not in self._checksums:
                self._checksums[name] = write_tree(self._block_file(name), "block", {"data": block})
        used = {name: self._checksums[name] for name in blocks}
        write_tree(self.folder / f"{step:010d}{_SUFFIX}", "checkpoint", {**tree, "blocks": used})
        for file in self.files()[:-keep]:
            self._drop(file)
        if self._blocks_folder.is_dir():
            self._drop_unused_blocks()

    def _drop_unused_blocks(self) -> None:
        needed: set[str] = set()
        for file in self.files():
            with suppress(UnreadableError):
                needed |= set(read_outline(file, "checkpoint").get("blocks", ()))
        for file in self._blocks_folder.glob(f"*{_SUFFIX}"):
            if file.stem not in needed:
                self._drop(file)

    def _drop(self, file: Path) -> None:
        with self._in_use.tolerated("It will be deleted at a later checkpoint."):
            remove(file)

    def load_newest(self) -> dict[str, Any] | None:
        """The newest whole checkpoint, with its blocks under `blocks`; None if there never was one.

        Unreadable newer ones are renamed, not deleted.
        """
        faults: dict[Path, UnreadableError] = {}
        for file in reversed(self.files()):
            try:
                tree = self._load(file)
            except UnreadableError as error:
                faults[file] = error
                continue
            for unreadable, fault in faults.items():
                logger.warning("%s Falling back to the previous checkpoint, %s.", fault, file.name)
                aside = unreadable.with_suffix(".unreadable")
                patiently(unreadable, partial(unreadable.replace, aside))
            return tree
        if faults:
            raise UnreadableError(
                "No checkpoint of this run can be read. " + " ".join(map(str, faults.values()))
            )
        return None

    def _load(self, file: Path) -> dict[str, Any]:
        tree = read_tree(file, "checkpoint")
        blocks = {
            name: read_tree(self._block_file(name), "block", checksum)["data"]
            for name, checksum in tree["blocks"].items()
        }
        self._checksums = tree["blocks"]
        return tree | {"blocks": blocks}

    def clear_leftovers(self) -> None:
        """Delete the temporary files of writes that a kill cut off."""
        for file in self.folder.rglob("*"):
            if file.suffix == ".tmp" or file.name.startswith(".tmp"):
                self._drop(file)

    def _block_file(self, name: str) -> Path:
        return self._blocks_folder / f"{Path(name).name}{_SUFFIX}"
