"""The user's paths, which mean the same on a cluster's node as where the command was given.

A node may see none of the user's folders. It has copies of the files that its trials need, and
goes on calling them by the user's paths.
"""

import hashlib
import os
from pathlib import Path

full_paths: dict[str, Path] = {}
"""What each path that was given has come to. A node is sent these."""
copies_folder: Path | None = None
"""Where a node keeps its copies."""


def is_on_a_share(path: str | Path) -> bool:
    """Whether Windows would sign in to a host to look at it, which a mere name must not cause."""
    return Path(path).drive.startswith("\\\\")


def full_path(given: str | os.PathLike[str], follow_links: bool = False) -> Path:
    """The absolute form of a path, by the user's own working folder and home."""
    name = os.fspath(given)
    if copies_folder is None or name not in full_paths:
        path = Path(name).expanduser()
        follows = follow_links and not is_on_a_share(path)
        full_paths[name] = path.resolve() if follows else path.absolute()
    return full_paths[name]


def place_of_copy(path: Path, folder: Path) -> Path:
    """Where a node that keeps its copies in `folder` has that of an absolute path."""
    return folder / hashlib.sha256(bytes(path)).hexdigest()[:16] / path.name


def local_path(path: Path) -> Path:
    """Where this process finds what an absolute path names: there, or in a node's copy."""
    if copies_folder and (copy := place_of_copy(path, copies_folder)).exists():
        return copy
    return path
