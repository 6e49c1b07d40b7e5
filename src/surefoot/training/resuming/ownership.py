"""Telling the user's own run, whose Ray cluster and services they named, from anyone else's."""

import hmac
import json
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from surefoot.core.errors import InputError
from surefoot.runs.folder import RunFolder
from surefoot.settings.trust import SERVICES, risky_names

_SLACK_SECONDS = 5


def owners_mark(run_id: str, config: Mapping[str, Any]) -> str | None:
    """A signature of what a run contacts, which only this user can make.

    It is empty if the run contacts nothing, and None if the user has nowhere to keep a key.
    """
    contacts = [risky_names(config, key) for key in SERVICES]
    if not any(contacts):
        return ""
    with suppress(OSError, RuntimeError):
        return hmac.new(_users_key(), json.dumps([run_id, contacts]).encode(), "sha256").hexdigest()
    return None


def is_own(folder: RunFolder, config: Mapping[str, Any], mark: str | None) -> bool:
    """Whether it was this user who named what the run contacts."""
    if folder.is_copy:  # It was checked before it was sent, where the user's key is.
        return True
    if mark is None:
        return _was_trained_in_place(folder)
    return mark == owners_mark(str(folder.read_meta().get("id")), config)


def check_links(folder: RunFolder, trust: bool) -> None:
    """Refuse to write through the links in someone else's run. One's own may use another disk."""
    if (links := folder.linked_folders()) and not (trust or _was_trained_in_place(folder)):
        raise InputError(
            f"{links[0]} is a link, and resuming would write through it. If you made the link, "
            "pass trust=True (--trust). If not, put a real folder in its place."
        )


def _users_key() -> bytes:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    file = state / "surefoot" / "key"
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = file.with_name(f"key-{secrets.token_hex(8)}")
        try:
            draft.write_text(secrets.token_hex(32), encoding="ascii")
            with suppress(FileExistsError):  # Of jobs that start together, the first one's holds.
                os.link(draft, file)
        finally:
            draft.unlink(missing_ok=True)
    return file.read_bytes()


def _was_trained_in_place(folder: RunFolder) -> bool:
    """For a run with no mark: whether this user has trained it here, as it now stands.

    Training starts an event file that is named for the time. In a download, a copy or an edit,
    `config.json` changed after that; and a file's change time cannot be set. Windows has no
    such time, so there the answer is no.
    """
    with suppress(OSError, ValueError):
        (events,) = folder.root.glob("events.out.tfevents.*.surefoot")
        began, config = int(events.stem.removeprefix("events.out.tfevents.")), folder.config_file
        is_mine = hasattr(os, "getuid") and config.stat().st_uid == os.getuid()
        changed, logged = config.stat().st_ctime, events.stat().st_ctime
        return is_mine and changed < began + 1 <= logged + _SLACK_SECONDS
    return False
