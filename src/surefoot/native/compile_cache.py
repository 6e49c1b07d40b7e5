"""Keeping compiled programs between commands."""

import os
import sys
from contextlib import suppress

from surefoot.core.processes.cache_repair import keep_cache_whole
from surefoot.core.processes.locks import has_locks
from surefoot.native.lowering import object_cache

_MOST_BYTES = 2**30


def use_compile_cache() -> None:
    """Point JAX, before it is imported, at a private folder, unless the user has set one."""
    if "jax" in sys.modules:
        return
    object_cache.keeps_traces = True
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or not (folder := object_cache.private_folder()):
        return
    with suppress(OSError):
        if not has_locks(folder):  # After a kill, JAX would wait for its lock at every compile.
            return
        os.environ |= {
            "JAX_COMPILATION_CACHE_DIR": str(folder),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            # JAX locks the cache against other processes only when it has a size limit.
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(_MOST_BYTES),
        }
        keep_cache_whole()
