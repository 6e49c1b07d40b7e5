"""Choosing the devices that a run learns on, and refusing sizes that they cannot share."""

from functools import partial

import jax

from surefoot.core.errors import InputError
from surefoot.kit import Clock, Replay, Rollouts
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.compute.devices import find_devices, first_gpu
from surefoot.native.lowering.program import Program
from surefoot.settings.schema import RunSettings

# Estimates, which `python -m benchmarks.gpu` puts to the test. Below this many multiplications in
# a batch's forward pass, a core ends a gradient step within the millisecond that a GPU may need.
_LEAST_WORK_FOR_A_GPU = 10_000_000
_FEWEST_COMPILED_ENVS_FOR_A_GPU = 1024


def placed(
    bound: BoundAlgorithm, settings: RunSettings, is_compiled: bool, had_gpu: bool | None = None
) -> BoundAlgorithm:
    """`bound`, on the devices that the run will use. `had_gpu` is what a resumed one began on."""
    devices, n_envs = find_devices(settings.device, settings.n_devices), settings.env.n_envs
    if devices.count > 1:
        _check_can_be_split(bound, n_envs, is_compiled, devices.count)
    elif settings.device == "auto" and (gpu := first_gpu(settings.device)):
        takes_gpu = _gains_from_gpu(bound, n_envs, is_compiled) if had_gpu is None else had_gpu
        devices = gpu if takes_gpu else devices
    return bound.on(devices)


def _gains_from_gpu(bound: BoundAlgorithm, n_envs: int, is_compiled: bool) -> bool:
    if bound.is_table:
        return False
    if is_compiled and n_envs >= _FEWEST_COMPILED_ENVS_FOR_A_GPU:
        return True
    needs = bound.algorithm.experience()
    rows = _batch_size(bound) or n_envs * (needs.n_steps if isinstance(needs, Rollouts) else 1)
    return rows * _work_for_a_row(bound) >= _LEAST_WORK_FOR_A_GPU


def _work_for_a_row(bound: BoundAlgorithm) -> int:
    """One multiplication for each weight; or more, where pixels or a table's rows share weights."""
    one_env = bound.weight_shapes, bound.blank_memory(1), bound.spaces.blank_seen(1)
    acting = jax.make_jaxpr(partial(bound.decide, key=jax.random.key(0), clock=Clock(0)))(*one_env)
    n_weights = sum(leaf.size for leaf in jax.tree.leaves(bound.weight_shapes))
    return max(n_weights, Program.of(acting).work)


def _batch_size(bound: BoundAlgorithm) -> int | None:
    """The rows of a minibatch, if the algorithm has any."""
    needs = bound.algorithm.experience()
    return getattr(needs if isinstance(needs, Replay) else bound.algorithm, "batch_size", None)


def _check_can_be_split(bound: BoundAlgorithm, n_envs: int, is_compiled: bool, count: int) -> None:
    if bound.is_table:
        raise InputError(
            "n_devices splits a network's batches, and a table of values has neither. Remove it, "
            "or use dqn."
        )
    needs, batch_size = bound.algorithm.experience(), _batch_size(bound)
    # A lone env, or Python envs that feed replay, leave only the minibatches to be split.
    splits_envs = is_compiled or not isinstance(needs, Replay)
    if n_envs % count and splits_envs and not (n_envs == 1 and batch_size):
        raise InputError(
            f"{count} devices cannot share n_envs={n_envs} equally. Set n_envs to a multiple of "
            f"{count}, such as {_next_multiple(n_envs, count)}, or change n_devices."
        )
    length = bound.sequence_length
    if isinstance(needs, Rollouts):
        length = min(length, needs.n_steps)
    if batch_size and max(batch_size // length, 1) % count:
        unit = count * length
        sequences = f", in sequences of {length} steps" if length > 1 else ""
        raise InputError(
            f"{count} devices cannot share batch_size={batch_size} equally{sequences}. Set it to a "
            f"multiple of {unit}, such as {_next_multiple(batch_size, unit)}, or change "
            "n_devices."
        )


def _next_multiple(number: int, unit: int) -> int:
    return (number // unit + 1) * unit
