"""The system's locks on files, which end with the process that holds them."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


def lock_file(descriptor: int) -> bool:
    """Lock a file until it is closed. False where the file system has no locks.

    Raises BlockingIOError if another process holds it.
    """
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 0, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except PermissionError:  # So Windows and some network file systems say that it is held.
        raise BlockingIOError from None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return False
    return True


def has_locks(folder: Path) -> bool:
    """Whether the system can lock files in a private folder."""
    with suppress(BlockingIOError), (folder / ".probe").open("ab") as probe:
        return lock_file(probe.fileno())
    return True
