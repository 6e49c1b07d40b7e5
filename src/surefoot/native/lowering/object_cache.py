"""Keeping machine code between processes, inside the folder of JAX's own compile cache."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_MOST_FILES = 2000
_DIGEST_BYTES = 32


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from the cache if there is one and it holds that whole."""
    if not os.path.isdir(root := os.environ.get("JAX_COMPILATION_CACHE_DIR", "")):  # noqa: PTH112
        return make()
    file = Path(root, "native", hashlib.sha256(key.encode()).hexdigest())
    with suppress(OSError):
        stored = file.read_bytes()
        if hashlib.sha256(content := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return content
    content = make()
    with suppress(OSError):  # With nowhere to write, it is compiled again next time.
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as temporary:
            temporary.write(hashlib.sha256(content).digest() + content)
        Path(temporary.name).replace(file)
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_MOST_FILES]:
            old.unlink()
    return content
