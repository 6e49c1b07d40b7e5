"""Naming classes in settings, as `module:Class` or `file.py:Class`, and finding them again."""

import hashlib
import importlib
import importlib.util
import sys
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from surefoot.core.config.mistakes import brief, suggest
from surefoot.core.errors import InputError
from surefoot.core.naming.paths import full_path, is_on_a_share, local_path
from surefoot.core.naming.working_folder import serve

_LONGEST_NAME = 2000
FILE_MODULE_PREFIX = "surefoot_user_"
# A class defined in a function or a notebook cannot be imported, so remember those given to us.
_named: WeakValueDictionary[str, Any] = WeakValueDictionary()


def name_of(cls: Any) -> str:
    """The name under which `find_named` gives a class or a function back."""
    source = cls.__module__
    if source.startswith(FILE_MODULE_PREFIX) and source in sys.modules:
        source = str(sys.modules[source].__file__)
    name = f"{source}:{cls.__qualname__}"
    _named[name] = cls
    return name


def checked_name(name: str) -> str:
    """`name`, unless it is too long to be resolved quickly and quoted in a message."""
    if len(name) > _LONGEST_NAME:
        raise InputError(f"The name {brief(name)} is over {_LONGEST_NAME:,} characters long.")
    return name


def names_file(name: str) -> bool:
    """Whether `name` has the form `file.py:Class`."""
    source, _, _ = name.rpartition(":")
    return source.endswith(".py")


def short_name(name: str) -> str:
    """`name` without its file or module."""
    _, _, attribute = name.rpartition(":")
    return attribute


def absolute_name(name: str) -> str:
    """`name` with its file's path made absolute, so that it holds in any working folder."""
    file, _, attribute = checked_name(name).rpartition(":")
    return f"{_resolved(file)}:{attribute}" if names_file(name) else name


def find_named(name: str, role: str) -> Any:
    """Import whatever is called `name`."""
    return _named.get(name) or _import_attribute(checked_name(name), role)


def can_be_found(name: str) -> bool:
    """Whether the source of `name` is still there. Nothing is imported."""
    source, _, attribute = checked_name(name).rpartition(":")
    package, _, _ = source.partition(".")
    if name in _named:
        return True
    if "<locals>" in attribute:
        return False
    if names_file(name):
        return is_on_a_share(source) or local_path(_resolved(source)).is_file()
    if source in sys.modules:  # Such as another script's `__main__`.
        return hasattr(sys.modules[source], attribute.partition(".")[0])
    return package.isidentifier() and bool(
        importlib.util.find_spec(package) or PathFinder.find_spec(package, [str(Path.cwd())])
    )


def find_class(name: str, bases: type | tuple[type, ...], role: str) -> Any:
    """Import the class called `name`. Anything but a subclass of `bases` is refused, uncalled."""
    found = find_named(name, role)
    if not (isinstance(found, type) and issubclass(found, bases)):
        expected = bases if isinstance(bases, tuple) else (bases,)
        wording = " or ".join(base.__name__ for base in expected)
        raise InputError(f"The {role} '{name}' must be a subclass of {wording}.")
    return found


def import_module(source: str, role: str) -> ModuleType:
    """Import a module by name, or a file by path."""
    if source.endswith(".py"):
        return _import_file(_resolved(source), role)
    if not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"The {role}'s module, '{source}', is not a module name or a .py file.")
    package, _, _ = source.partition(".")
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        serve(package)
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"Cannot import '{source}' for the {role}. Install it, put its folder on "
            "PYTHONPATH, or name its file as file.py:Class."
        ) from None


def _import_attribute(name: str, role: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if not source:
        raise InputError(f"Name the {role} as module:Class or file.py:Class, not '{name}'.")
    module = import_module(source, role)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if callable(value)]
        hint = suggest(attribute, own) if own and "<" not in name else "Pass it again instead."
        raise InputError(f"{source} has no {role} called '{attribute}'. {hint}") from None


def _resolved(file: str) -> Path:
    try:
        path = full_path(file, follow_links=True)
        if not is_on_a_share(path):
            path.is_file()  # Raises for a name that is too long.
    except (OSError, ValueError, RuntimeError):
        raise InputError(f"{brief(file)} cannot be the name of a file.") from None
    return path


def _import_file(path: Path, role: str) -> ModuleType:
    if not (file := local_path(path)).is_file():
        raise InputError(f"The {role}'s file, {path}, does not exist.")
    name = FILE_MODULE_PREFIX + hashlib.sha256(bytes(path) + file.read_bytes()).hexdigest()[:12]
    if path.is_relative_to(Path.cwd()):
        serve(name)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader  # As for any file that ends in .py.
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        module.__file__ = str(path)  # Runs store this, so it must not be a copy's.
        sys.path.insert(0, str(path.parent))  # As for a script, its neighbours can be imported.
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
        cloudpickle.register_pickle_by_value(module)  # Workers cannot import it by this name.
    return sys.modules[name]
