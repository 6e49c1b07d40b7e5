"""Importing from the working folder what the user names, and nothing else.

The folder may be someone else's run. On `sys.path`, it would answer every library's search for
plugins and optional packages.
"""

import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

# It imports the entry points that the user's module has registered.
_GYMNASIUM = "gymnasium.envs.registration"


@dataclass
class WorkingFolder:
    """The last of the import finders. It serves the user's `modules`, and what they import."""

    folder: str
    modules: set[str] = field(default_factory=set)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """As for any entry of `sys.meta_path`."""
        if path is not None or not (name in self.modules or self._is_asked_by_user()):
            return None
        if spec := PathFinder.find_spec(name, [self.folder]):
            self.modules.add(name)
        return spec

    def _is_asked_by_user(self) -> bool:
        frame = inspect.currentframe()
        while frame:
            asker = str(frame.f_globals.get("__name__"))
            package, _, _ = asker.partition(".")
            if asker != __name__ and "importlib" not in package:
                return package in self.modules or asker == _GYMNASIUM
            frame = frame.f_back
        return False


def working_folders() -> list[WorkingFolder]:
    """The finders in use, which a worker needs too."""
    return [finder for finder in sys.meta_path if isinstance(finder, WorkingFolder)]


def serve(module: str) -> None:
    """Let a top-level module of the user's, and its imports, come from the working folder."""
    folder = str(Path.cwd())
    finder = next((own for own in working_folders() if own.folder == folder), None)
    if finder is None:
        sys.meta_path.append(finder := WorkingFolder(folder))
    finder.modules.add(module)
