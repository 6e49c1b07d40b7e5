"""Repairing the compile cache, since JAX's writes to it are not atomic.

An entry is two files, `KEY-cache` and then `KEY-atime`. A kill can leave the first without the
second, which fails every later write, or cut the first short, which fails every later read.
"""

import glob
import logging
import os
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

logger = logging.getLogger("surefoot")
_COMPLAINT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def keep_cache_whole() -> None:
    """Drop half-written entries now, and any that JAX complains of later. JAX compiles them again.

    A folder that the user chose is left alone.
    """
    folder = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR", ""))
    if folder.parent.name != "surefoot":
        return
    _drop(folder, _unfinished(folder))
    show = warnings.showwarning

    def repair_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (complaint := _COMPLAINT.match(str(message))):
            show(message, *details, **more)
            return
        logger.debug("%s", message)
        action, program = complaint.groups()
        if action == "reading":
            _drop(folder, [file.name for file in folder.glob(f"{glob.escape(program)}-*-cache")])
        _drop(folder, _unfinished(folder))

    warnings.showwarning = repair_or_show


def _unfinished(folder: Path) -> list[str]:
    names = {file.name for file in folder.glob("*")}
    return [name for name in names if name.endswith("-cache") and _time_file(name) not in names]


def _time_file(entry: str) -> str:
    return entry.removesuffix("-cache") + "-atime"


def _drop(folder: Path, entries: Iterable[str]) -> None:
    for entry in entries:
        with suppress(OSError):
            (folder / entry).unlink()
            (folder / _time_file(entry)).unlink()
