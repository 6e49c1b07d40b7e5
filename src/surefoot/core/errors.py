"""The errors that Surefoot raises. Each message names the cause and the remedy."""

import importlib
import logging
import re
from types import ModuleType

# Controls but for tabs and line ends, marks that reorder text, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)"
)


def printable(text: str) -> str:
    """`text`, with whatever a terminal would obey spelled out instead."""
    return _UNPRINTABLE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """The text without line breaks or control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def _keep_printable(record: logging.LogRecord) -> bool:
    if (shown := printable(record.getMessage())) != record.getMessage():
        record.msg, record.args = shown, ()
    return True


# Without a handler of the user's, Python itself writes this logger's warnings to the terminal.
logging.getLogger("surefoot").addFilter(_keep_printable)


class SurefootError(Exception):
    """The base of every error that Surefoot raises."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote a name from someone else's run.


class InputError(SurefootError):
    """A setting, env, space or file cannot be used. The command line exits with 2."""


class TrainingError(SurefootError):
    """A run failed after it had started. The command line exits with 1."""


class DivergedError(TrainingError):
    """Learning gave NaN or infinity, through no fault of the env's."""


class TableError(ValueError):
    """Why a table cannot be read. Whoever knows the file's name makes an `InputError` of it."""


def blame_user(error: BaseException, note: str) -> None:
    """Mark an exception as raised by the user's own code, whose traceback they need to see."""
    if not is_users_fault(error):
        error.add_note(note)
        error.__dict__["surefoot_blames_user"] = True


def is_users_fault(error: BaseException) -> bool:
    """Whether `blame_user` marked this exception."""
    return "surefoot_blames_user" in error.__dict__


def missing_extra(extra: str, purpose: str) -> InputError:
    """The error for an optional dependency that is not installed."""
    return InputError(
        f"{purpose} needs Surefoot's '{extra}' extra. "
        f'Install it from the checkout with: pip install ".[{extra}]" '
        f"(as a requirement: surefoot[{extra}])"
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error


def import_package(module: str, purpose: str) -> ModuleType:
    """Import a package of envs, which is no extra of ours, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package, _, _ = module.partition(".")
        raise InputError(f"{purpose} needs {package}: pip install {package} ({error})") from error
