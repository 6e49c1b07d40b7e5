"""Telling apart runs whose settings agree, but whose env factory or own code does not."""

from collections.abc import Iterator, Mapping, Sequence

Identities = Sequence[Mapping[str, str] | None]
"""The hashes of each run's code, or None for a run that recorded none."""
_ROLES = {"env": "env", "wrappers": "wrapper", "algorithm": "algorithm", "network": "network"}
_DIGITS = 6


def versions(runs: Identities) -> list[str]:
    """For each run, a few words that tell its code from the others'; empty if all are alike.

    Arguments that are never the same twice most likely hold the seed, and part no runs.
    """
    keys = _differing(runs)
    for key in [key for key in keys if key.endswith(".arguments")]:
        values = [run.get(key) for run in runs if run is not None]
        if len(set(values)) == len(values):
            keys.remove(key)
    needed: list[str] = []
    for key in keys:
        if _count(runs, [*needed, key]) > _count(runs, needed):
            needed.append(key)
    return [", ".join(_tag(key, run) for key in needed) if run else "" for run in runs]


def differences(runs: Identities, roles: Sequence[str] = (*_ROLES,)) -> Iterator[str]:
    """In words, what of the user's is not the same in all of `runs`."""
    keys = _differing(runs)
    for role in roles:
        if kinds := [key.removeprefix(f"{role}.") for key in keys if key.startswith(f"{role}.")]:
            yield f"the {_ROLES[role]}'s {'arguments' if kinds == ['arguments'] else 'code'}"


def _differing(runs: Identities) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run or ())
    return [key for key in keys if _count(runs, [key]) > 1]


def _count(runs: Identities, keys: list[str]) -> int:
    """How many versions these keys tell apart."""
    return len({tuple(map(run.get, keys)) for run in runs if run is not None})


def _tag(key: str, identity: Mapping[str, str]) -> str:
    role, _, kind = key.partition(".")
    role, value = _ROLES.get(role, role), identity.get(key, "none")
    if kind == "name":
        return f"{role} {value}"
    return f"{role} {'arguments' if kind == 'arguments' else 'code'} {value[:_DIGITS]}"
