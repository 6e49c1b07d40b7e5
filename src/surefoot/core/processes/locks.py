"""The system's locks on files, which end with the process that holds them."""

import errno
from contextlib import suppress
from pathlib import Path

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


def lock_file(descriptor: int) -> bool:
    """Lock a file until it is closed. False where the file system has no locks.

    Raises BlockingIOError if another process holds it.
    """
    from filelock import lock_descriptor

    try:
        is_held = lock_descriptor(descriptor, blocking=False)
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return False
        raise
    if not is_held:
        raise BlockingIOError
    return True


def has_locks(folder: Path) -> bool:
    """Whether the system can lock files in a private folder."""
    with suppress(BlockingIOError), (folder / ".probe").open("ab") as probe:
        return lock_file(probe.fileno())
    return True
