"""Keeping machine code and programs between processes, in the folder of JAX's compile cache."""

import hashlib
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from surefoot.core.machine import describe_cpu

T = TypeVar("T")
_MOST_FILES = 2000
_DIGEST_BYTES = 32
_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium", "llvmlite")
_IMPORTED_AT = time.time_ns()
default_folder: Path | None = None
"""Where the cache lies unless the user has set JAX's. With neither, nothing is kept."""
keeps_traces = False
"""Whether this process is a command, in which no script can have patched the algorithms."""


def private_folder() -> Path | None:
    """The user's own folder for compiled code, if there is somewhere to write.

    Whoever can write to the cache can run code, and a program compiled for one CPU may crash
    another; so the folder is the user's alone, and is named for the CPU's features.
    """
    with suppress(OSError, RuntimeError):
        home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        root = Path(home or Path.home() / ".cache") / "surefoot"
        folder = root / f"jax-{hashlib.sha256(str(describe_cpu()).encode()).hexdigest()[:12]}"
        for level in (root, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
            if hasattr(os, "getuid") and level.stat().st_uid != os.getuid():
                return None
            level.chmod(0o700)
        return folder
    return None


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from the cache if there is one and it holds that whole."""
    if (content := _read(key)) is None:
        _write(key, content := make())
    return content


def remembered(key: str | None, make: Callable[[], T], keep: Callable[[T], object] = bool) -> T:
    """The same for plain data that Surefoot's code derives from `key`, if it is one to `keep`.

    An entry serves only the very code and libraries that made it. With no key, nothing is kept.
    """
    if key is None or (stamp := _code_stamp()) is None:
        return make()
    if (content := _read(key := f"{stamp} {key}")) is not None:
        return pickle.loads(content)
    if keep(made := make()):
        _write(key, pickle.dumps(made))
    return made


@cache
def _code_stamp() -> str | None:
    """None if any code has changed since this process began, which may then hold the old."""
    files = [*Path(__file__).parents[2].rglob("*.py")]
    files += [Path(spec.origin) for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    try:
        stats = {str(file): file.stat() for file in sorted(files)}
    except OSError:
        return None
    # On Windows, `st_ctime` is when the file was created.
    if any(max(own.st_ctime_ns, own.st_mtime_ns) > _IMPORTED_AT for own in stats.values()):
        return None
    facts = [(name, own.st_size, own.st_mtime_ns, own.st_ctime_ns) for name, own in stats.items()]
    return hashlib.sha256(f"{sys.version} {describe_cpu()} {facts}".encode()).hexdigest()


def _file(key: str) -> Path | None:
    root = os.environ.get("JAX_COMPILATION_CACHE_DIR", default_folder)
    if not (root and Path(root).is_dir()):
        return None
    return Path(root, "native", hashlib.sha256(key.encode()).hexdigest())


def _read(key: str) -> bytes | None:
    with suppress(OSError):
        stored = file.read_bytes() if (file := _file(key)) else b""
        if hashlib.sha256(content := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return content
    return None


def _write(key: str, content: bytes) -> None:
    with suppress(OSError):  # With nowhere to write, it is made again next time.
        if (file := _file(key)) is None:
            return
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as temporary:
            temporary.write(hashlib.sha256(content).digest() + content)
        Path(temporary.name).replace(file)
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_MOST_FILES]:
            old.unlink()
