"""Packing the user's code and settings for a process that has run none of their script."""

import io
import pickle
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import cloudpickle
import gymnasium as gym

from surefoot.core import machine
from surefoot.core.errors import InputError
from surefoot.core.naming.working_folder import working_folders
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.source import EnvSource
from surefoot.native.policy_step import PolicyStep

if TYPE_CHECKING:
    from surefoot.kit import Algorithm
    from surefoot.kit.networks.settings import NetworkSettings


@dataclass(frozen=True)
class Job:
    """All that the workers of a run have in common."""

    policy_steps: dict[int, PolicyStep] | None  # Native ones, by their number of envs.
    model: "tuple[Algorithm, NetworkSettings, str] | None"  # Otherwise, what to bind for them.
    spaces: dict[str, Any]
    source: EnvSource
    mapping: PolicyMapping | None  # If the envs are games of several agents.
    reductions: Mapping[str, str]
    signals: tuple[str, ...]
    seed: int
    group_size: int  # How many neighbouring envs share a seed.
    rows: int | None
    uses_x64: bool
    # To draw as one process would: the envs in all, and how far the step moves in each row.
    n_envs: int | None = None
    steps_per_row: int | None = None
    code: list[str] | None = None  # The `facts` that `EnvCode` must find in a worker too.


def pack(job: object) -> bytes:
    """A `Job` or the like, with the env ids registered here and the folders its imports need."""
    try:
        payload, folders = dumps(job)
    except Exception as error:
        raise InputError(
            f"The env, algorithm or network cannot be sent to workers: {error}. Let the factory "
            "open its files, locks and connections itself rather than capture them."
        ) from None
    specs = []
    for spec in gym.registry.values():
        with suppress(Exception):  # Most are not this run's; one that is will be missed by name.
            packed, more_folders = dumps(spec)
            specs.append(packed)
            folders += more_folders
    return pickle.dumps((payload, specs, [*sys.path, *folders], working_folders()))


def can_be_sent(*things: object) -> bool:
    """Whether another process could have them."""
    try:
        pack(things)
    except InputError:
        return False
    return True


def unpack(packed: bytes) -> Any:
    """The inverse of `pack`. It changes this process's import path and env registry."""
    machine.is_one_of_several = True
    payload, specs, folders, finders = pickle.loads(packed)
    sys.meta_path += finders
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    # An env's package may be imported later, and register its ids again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    job = pickle.loads(payload)
    for packed_spec in specs:
        with suppress(Exception):
            spec = pickle.loads(packed_spec)
            gym.registry[spec.id] = spec
    return job


def dumps(item: object) -> tuple[bytes, list[str]]:
    """A pickle, and the folders that the modules in it may import from."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(item)
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue(), pickler.folders


class _Pickler(cloudpickle.Pickler):
    """Also sends by value the code of modules that were loaded from a path."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        self.folders: list[str] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type | FunctionType):
            module = sys.modules.get(item.__module__)
            file = getattr(module, "__file__", None)
            if module and file and not _can_import(module.__name__):
                self.folders.append(str(Path(file).parent))
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    self.registered.append(module)
        import equinox as eqx  # Not at the top, since a worker only unpacks.

        reduced = super().reducer_override(item)
        if reduced is NotImplemented or not isinstance(item, type(eqx.Module)):
            return reduced
        make, arguments, *filling = reduced
        declared = {own.name: dict(own.metadata) for own in fields(item)}
        return _module_skeleton, (make, arguments, declared), *filling


def _module_skeleton(make: Any, arguments: tuple[Any, ...], declared: dict[str, Any]) -> type:
    """cloudpickle makes an empty class and then fills it, but Equinox reads its fields at once."""
    metaclass, name, bases, namespace, *rest = arguments
    own = {key: field(kw_only=True, metadata=metadata) for key, metadata in declared.items()}
    annotations = {"__annotations__": dict.fromkeys(declared, Any)}
    return make(metaclass, name, bases, namespace | own | annotations, *rest)


@cache
def _can_import(module: str) -> bool:
    package, *_ = module.split(".")
    return package == "__main__" or any(f.find_spec(package, None) for f in sys.meta_path)
