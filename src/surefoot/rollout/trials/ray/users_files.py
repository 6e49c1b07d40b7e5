"""Sending a node the user's modules, and the files that their settings name."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from surefoot.core.naming import paths
from surefoot.core.naming.classes import FILE_MODULE_PREFIX
from surefoot.settings.fingerprints import users_file


class UsersFiles:
    """The contents of those files. A module counts if it is imported here and is no library."""

    def __init__(self, named: Mapping[Path, Path]) -> None:
        self.full_paths, self._working_folder = dict(paths.full_paths), Path.cwd()
        self._contents: dict[Path, bytes] = {}
        self._modules: dict[Path, Path] = {}  # Each one's place on an import path, by its file.
        files = dict(named)
        for module in list(sys.modules.values()):
            if isinstance(module, ModuleType) and (file := users_file(module)):
                files[file] = file
                if not module.__name__.startswith(FILE_MODULE_PREFIX):
                    place = Path(*module.__name__.split("."))
                    is_package = file.stem == "__init__"
                    self._modules[file] = (place if is_package else place.parent) / file.name
        for path, file in files.items():
            with suppress(OSError):  # A trial that needs it will say that it is missing.
                self._contents[path] = file.read_bytes()

    def lay_out(self, folder: Path) -> None:
        """On a node: write copies of those that it lacks, for the processes that start after this.

        Where the node has the same code it keeps to that, since data may lie beside it.
        """
        with suppress(OSError):
            os.chdir(self._working_folder)
        lacking = {
            path: content for path, content in self._contents.items() if not _holds(path, content)
        }
        packages = set()
        for path, content in lacking.items():
            if (place := self._modules.get(path)) is None:
                _write(paths.place_of_copy(path, folder), content)
            elif not any(_holds(Path(own, place), content) for own in sys.path):
                packages.add(place.parts[0])
        for path, place in self._modules.items():
            if place.parts[0] in packages and path in self._contents:
                _write(folder / "modules" / place, self._contents[path])
        sys.path.insert(0, str(folder / "modules"))


def _holds(file: Path, content: bytes) -> bool:
    with suppress(OSError):
        return file.read_bytes() == content
    return False


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
