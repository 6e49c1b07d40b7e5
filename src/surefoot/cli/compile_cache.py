"""Keeping compiled programs between commands."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

from surefoot.core.machine import describe_cpu
from surefoot.core.processes.cache_repair import keep_cache_whole
from surefoot.core.processes.locks import has_locks

_MOST_BYTES = 2**30


def use_compile_cache() -> None:
    """Point JAX, before it is imported, at a private folder, unless the user has set one.

    Whoever can write to the cache can run code, and a program compiled for one CPU may crash
    another; so the folder is the user's alone, and is named for the CPU's features.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or "jax" in sys.modules:
        return
    with suppress(OSError, RuntimeError):  # With nowhere to write, compile afresh.
        home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        root = Path(home or Path.home() / ".cache") / "surefoot"
        folder = root / f"jax-{hashlib.sha256(str(describe_cpu()).encode()).hexdigest()[:12]}"
        for level in (root, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
            if hasattr(os, "getuid") and level.stat().st_uid != os.getuid():
                return
            level.chmod(0o700)
        if not has_locks(folder):  # After a kill, JAX would wait for its lock at every compile.
            return
        os.environ |= {
            "JAX_COMPILATION_CACHE_DIR": str(folder),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            # JAX locks the cache against other processes only when it has a size limit.
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(_MOST_BYTES),
        }
        keep_cache_whole()
