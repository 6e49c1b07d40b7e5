"""Starting a new run from a saved policy."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax

from surefoot.algorithms.registry import algorithm_name
from surefoot.algorithms.sac import SoftActor
from surefoot.core.config.merging import differences, within
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.envs.multi_agent.game import game_in
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping, state_size_of
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.nesting import without_keys
from surefoot.envs.spaces.pair import misfit
from surefoot.envs.spaces.sizing import as_setting
from surefoot.kit import (
    Algorithm,
    Clock,
    Decision,
    Memory,
    OffPolicyAlgorithm,
    Schedule,
    Seen,
    Spaces,
)
from surefoot.kit.networks.tables.finding import action_layout, find_tables
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights, bind
from surefoot.learning.frozen import MOMENTS, matching
from surefoot.learning.resizing import layers
from surefoot.learning.resizing.spaces import SpaceResizer
from surefoot.learning.resizing.weights import Arrays, resized_arrays
from surefoot.learning.teams import BoundTeams
from surefoot.policy.files import policy_file, read_policy
from surefoot.policy.policy import Policy, whole
from surefoot.runs.folder import PathLike, RunFolder
from surefoot.runs.meta import read_record
from surefoot.runs.named_arrays import leaf_names, to_named
from surefoot.runs.tensor_file import UnreadableError
from surefoot.settings.identity import Identity, identify, identity_changes, wherever_kept
from surefoot.settings.resolving import Resolved, algorithm_class
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import is_same_code, named_keys

logger = logging.getLogger("surefoot")
_SHAPING_OBSERVATIONS = ("wrappers", "channels", "atari", "browser", "$types")
_MAKING_THE_ENV = ("id", "kwargs", "randomize", "names", "max_episode_steps")
# A policy's file lacks SAC's temperature. Too low, it rises again; too high, it blurs the actor.
_TRAINED_TEMPERATURE = 0.01


class Taken(NamedTuple):
    """What a new run takes of a saved policy's weights."""

    arrays: Arrays
    acts_as_saved: bool  # Whether the whole actor fits.
    left_behind: str  # Words on what did not fit, if anything.


class WarmStart:
    """A saved policy to start from: its weights, and the settings that they were learned with."""

    def __init__(self, policy: Policy | PathLike, trust: bool) -> None:
        self._identity: Identity | None = None
        self._keeps_central_critic = True
        self._lacked_keys: list[str] = []  # The privileged keys that the new env lacks.
        self._unfit_actions: list[str] = []  # The keys of `actions` that its actions cannot have.
        if isinstance(policy, Policy):
            trained = whole(policy)
            self._teams = [own.to_tree() for own in trained.teams.values()]
            self._settings, self._weights = policy.config, to_named(trained.weights)
            self._spaces, self._steps = trained.bound.spaces, policy.steps
            self._live: RunSettings | None = trained.settings
            self.trust = trust or trained.trust
            if trained.factory is not None:
                self._identity = identify(trained.settings, trained.factory)
            return
        tree = read_policy(file := policy_file(policy))
        self._settings, self._weights, self._live = tree["settings"], tree["weights"], None
        self._spaces, self._steps = Spaces.from_data(tree["spaces"]), tree["steps"]
        self._teams, self.trust = [*tree.get("teams", {}).values()], trust
        run = RunFolder(file.parent)
        if file.name in (run.policy_file.name, run.best_file.name):
            with suppress(UnreadableError):
                self._identity = read_record(run).identity

    def settings_under(self, algorithm: Any, env: Any, sources: Sequence[Source]) -> dict[str, Any]:
        """The stored settings that carry over. The user's own are laid over them."""
        stored, named = self._settings, named_keys(sources)
        own, stored_env = stored["algorithm"], stored["env"]
        is_same_algorithm = True
        if (algorithm := algorithm or named.get("algorithm.name")) is not None:
            name = algorithm_name(cls := algorithm_class(algorithm))
            is_same_algorithm = name == own["name"] or is_same_code(name, own["name"])
            fields = (cls if is_same_algorithm else Algorithm).model_fields
            own = {key: value for key, value in own.items() if key in fields}
        env, kept = named.get("env.id") if env is None else env, [*_SHAPING_OBSERVATIONS]
        # The user's own env is named again to trust it or since it has moved, not to change it.
        if env is None or is_same_code(env, stored_env["id"]):
            kept += _MAKING_THE_ENV
            if not any(within(key, "env.kwargs", "kwargs") for key in named):
                kept.append("max_rows")
        if is_same_algorithm and ("id" in kept or env == stored_env["id"]):
            kept.append("n_envs")
        kept.append("step_time")  # It gives `gamma` its unit.
        kept_env = {key: value for key, value in stored_env.items() if key in kept}
        if ranges := kept_env.get("randomize"):  # A keyword that is given a value is not drawn.
            given = {key.removeprefix("env.") for key in named}
            drawn = {key: own for key, own in ranges.items() if f"kwargs.{key}" not in given}
            kept_env["randomize"] = drawn or None
        if self._live:  # Their arguments may be objects that cannot be stored.
            kept_env |= {k: getattr(self._live.env, k) for k in ("kwargs", "wrappers") if k in kept}
        carries = {"central_critic": self._keeps_central_critic}
        if not any(within(key, "agents.learn", "agents.policies") for key in named):
            carries |= {"learn": "id" in kept, "policies": True}
        agents = {key: x for key, x in stored["agents"].items() if x and carries.get(key)}
        network = stored["network"]
        if self._spaces.observation.privileged and self._spaces.observation.images:
            network = network | {"shared": False}  # With no state, that would not be the default.
        if self._lacked_keys:
            keys = [key for key in self._spaces.privileged if key not in self._lacked_keys]
            network = network | {"critic": network["critic"] | {"privileged": keys}}
        sections = {"algorithm": own, "network": network, "env": kept_env, "agents": agents}
        if self._spaces.has_proposal:
            sections["improve"] = stored["improve"]
        in_force = self._spaces.action.settings.in_force
        actions = {key: x for key, x in in_force.items() if key not in self._unfit_actions}
        return sections | {"actions": actions}

    def fit_to(self, env: Any, settings: RunSettings) -> None:
        """From here on, carry over only the settings for critics and actions that `env` serves."""
        game = game_in(env)
        if settings.agents.central_critic:
            try:
                self._keeps_central_critic = bool(game and state_size_of(env))
            except InputError:
                self._keeps_central_critic = False
        if settings.env.wrappers:  # They may change the spaces.
            return
        if game:
            seen, actions = zip(*game.spaces.values(), strict=True)
        else:
            seen = (getattr(env, "single_observation_space", None) or env.observation_space,)
            actions = (getattr(env, "single_action_space", None) or env.action_space,)
        self._lacked_keys = [
            key
            for key in self._spaces.privileged
            if all(without_keys(own, [key]) == own for own in seen)
        ]
        codecs, n_choices = list(map(ActionCodec, actions)), len(self._spaces.action.options)
        applies = {
            "ordered": any(own.options for own in codecs),
            "total": any(len(own.real_entries) == 1 for own in codecs),
            "joint_mask": any(len(own.options) == n_choices for own in codecs),
        }
        self._unfit_actions = [key for key in applies if not applies[key]]

    def with_exploration_continued(self, resolved: Resolved) -> RunSettings:
        """The settings with exploration where the policy left it. Other schedules start again."""
        settings, chosen = resolved.settings, resolved.chosen.get("algorithm", {})
        if isinstance(own := settings.algorithm, OffPolicyAlgorithm) and own.random_play is None:
            settings = settings.changed(algorithm={"random_play": False})
        if isinstance(own, SoftActor) and "initial_temperature" not in chosen:
            coldest = min(own.initial_temperature, _TRAINED_TEMPERATURE)
            settings = settings.changed(algorithm={"initial_temperature": coldest})
        rates = settings.algorithm.rates().items()
        schedules = {n: r for n, r in rates if isinstance(r, Schedule) and n not in chosen}
        if not (schedules and self._steps):
            return settings
        try:
            bound = bind(settings.algorithm, self._spaces, settings.network, settings.engine)
        except InputError:  # It suits only other spaces, where exploring starts again.
            return settings
        read = _read_in_acting(bound)
        names = [name for name, rate in schedules.items() if rate in read]
        return settings.changed(algorithm={n: self._rest_of(n, schedules[n]) for n in names})

    def _rest_of(self, name: str, schedule: Schedule) -> float | Schedule:
        """What the loaded policy had yet to go through; only the last value, if that is unknown."""
        done, total, last = self._steps, self._settings["steps"], schedule.levels[-1]
        is_its_own = self._settings["algorithm"].get(name) == schedule.to_data()
        if not is_its_own or schedule.unit != "steps" or (schedule.spans_run and not total):
            return last
        reached = float(Clock(done, total_steps=total or 1).read(schedule))
        if schedule.points:
            ahead = [(time - done, value) for time, value in schedule.points if time > done]
            return schedule.model_copy(update={"points": ((0, reached), *ahead)}) if ahead else last
        if schedule.end is None or done >= (schedule.over or total):
            return last
        left = schedule.over and schedule.over - done
        return schedule.model_copy(update={"start": reached, "over": left})

    def take(self, bounds: BoundTeams, mapping: PolicyMapping | None) -> Taken:
        """The layers that fit a new run. Each team's are from the policy of its first agent."""
        if not (mapping and (mapping.teams or self._teams)):
            if self._teams:
                raise InputError("The loaded policy has teams. Give one's file, in RUN/policies.")
            return _take(self._weights, self._spaces, bounds[""])
        arrays: Arrays = {}
        notes = []
        for team, (agent, *_) in (mapping.teams or {"": mapping.learners}).items():
            own = self._take_for(str(agent), bounds[team])
            arrays |= {f"{team}/{name}" if team else name: x for name, x in own.arrays.items()}
            if own.left_behind:
                notes.append(f"For {team or agent}: {own.left_behind}")
        if not arrays:
            raise InputError(f"The loaded policy played none of this run's agents ({mapping}).")
        return Taken(arrays, not notes, "\n  ".join(notes))

    def _take_for(self, agent: str, bound: BoundAlgorithm) -> Taken:
        for team in self._teams:
            if agent in team["settings"]["agents"]["learn"]:
                return _take(team["weights"], Spaces.from_data(team["spaces"]), bound)
        if not self._teams and agent in (self._settings["agents"]["learn"] or [agent]):
            return _take(self._weights, self._spaces, bound)
        _check_none_is_frozen(leaf_names(bound.weight_shapes), bound)
        return Taken({}, False, "Afresh, since the loaded policy did not play it.")

    def compare(self, settings: RunSettings, identity: Identity) -> str:
        """Warn of other code, and of arguments that were left behind. Gives all that differs."""
        before, after = wherever_kept(self._settings), wherever_kept(settings.to_data())
        if changes := identity_changes(self._identity, identity):
            logger.warning("Since the loaded policy was trained, %s.", " and ".join(changes))
        if left := sorted(before["env"]["kwargs"].keys() - after["env"]["kwargs"].keys()):
            logger.warning(
                "The loaded policy was trained with env.kwargs (%s) that this run does not have. "
                "Give them again if this env needs them.",
                ", ".join(left),
            )
        shared = before["algorithm"].keys() & after["algorithm"].keys()
        sections = ["env", "network", *(f"algorithm.{key}" for key in shared)]
        found = [
            words for key, words in differences(before, after).items() if within(key, *sections)
        ]
        if not found:
            return "The loaded policy's settings all carry over."
        return f"The loaded policy's settings carry over, except: {'; '.join(found)}."


def _take(saved: Arrays, saved_spaces: Spaces, bound: BoundAlgorithm) -> Taken:
    """The layers of one policy that fit another's spaces and networks."""
    if saved_spaces.has_proposal != bound.spaces.has_proposal:
        raise InputError(
            "A policy that corrects a rule has other networks than one that acts alone, so "
            "improve can be neither added nor dropped when one is loaded. Train afresh."
        )
    unfit, names = list[str](), leaf_names(bound.weight_shapes)
    if resized := _resized_like(saved_spaces, bound):
        saved = resized_arrays(saved, saved_spaces, resized, bound)
    elif saved_spaces.action.space != bound.spaces.action.space:
        unfit += layers.BY_ACTIONS
    if not (resized or _sees_alike(saved_spaces, bound.spaces)):
        unfit += layers.BY_OBSERVATIONS
    elif bool(matching(saved, MOMENTS)) != bool(matching(names, MOMENTS)) and any(
        entry.kind == "reals" for entry in bound.spaces.observation.for_actors
    ):
        raise InputError(
            "The loaded policy has another normalize_observations, so its layers would read "
            "numbers on another scale. Leave that setting out, or train afresh."
        )
    taken, unused = layers.take_layers(saved, saved_spaces, bound, unfit)
    fresh = [name for name in names if name not in taken]
    if fresh and not any(array.ndim > 1 for array in taken.values()):
        raise InputError(
            "No layer of the loaded policy fits this run's networks and spaces. Keep its "
            "network settings; or to copy what it does into another network, give it as data."
        )
    _check_none_is_frozen(fresh, bound)
    groups = ("Taken", taken, names), ("Afresh", fresh, names), ("Not used", unused, saved)
    listed = (f"{word}: {layers.briefly(own, among)}." for word, own, among in groups if own)
    left_behind = "\n  ".join(listed) if fresh or unused else ""
    return Taken(taken, layers.acts_as_saved(taken, bound), left_behind)


def _check_none_is_frozen(fresh: Sequence[str], bound: BoundAlgorithm) -> None:
    if stuck := [name for name in matching(fresh, "policy") if name in bound.frozen.names]:
        raise InputError(
            f"network.freeze would keep {layers.briefly(stuck, leaf_names(bound.weight_shapes))} "
            "untrained, since the loaded policy has nothing that fits there. Narrow its patterns."
        )


def _actors_paths(spaces: Spaces) -> list[object]:
    return [entry.path for entry in spaces.observation.for_actors]


def _sees_alike(saved: Spaces, new: Spaces) -> bool:
    seen = saved.with_spaces(new.observation.actor_space, saved.action.space)
    return _actors_paths(saved) == _actors_paths(new) and not misfit(saved, seen)


def _resized_like(saved: Spaces, bound: BoundAlgorithm) -> Spaces | None:
    """A saved policy's spaces with a new run's numbers of rows; None if they differ in more."""
    new, network = bound.spaces, bound.setup.network
    own = new.observation.actor_space, new.action.space
    if _actors_paths(saved) != _actors_paths(new):
        return None
    try:
        fitted = SpaceResizer(saved, network).for_env(*own, "the env")
    except InputError:
        return None
    spaces = fitted.with_spaces(*own, new.max_rows)

    def reading(spaces: Spaces) -> tuple[object, ...]:
        layout, tables = action_layout(spaces, network), find_tables(spaces, network)
        choices = [(own.n_rows, own.n_targets) for own in layout.choices]
        return choices, [span.n_rows for span in layout.reals], len({own.group for own in tables})

    if (fitted != saved or saved.max_rows != new.max_rows) and reading(spaces) != reading(new):
        remedy = "Change one of them by a row or two, or train afresh."
        if fitted.max_rows != new.max_rows:
            remedy = f"Set env.max_rows={as_setting(fitted.max_rows)}, or train afresh."
        raise InputError(
            "Networks tell how an action follows tables from which sizes match, and here others "
            f"match than for the loaded policy. {new.describe()}\n{remedy}"
        )
    return spaces


def _read_in_acting(bound: BoundAlgorithm) -> list[float | Schedule | None]:
    """The schedules that an algorithm explores by are those that its `act` asks the clock for."""
    read = []

    class Listening(Clock):
        def read(self, rate: float | Schedule | None) -> Any:
            read.append(rate)
            return super().read(rate)

    def act(weights: Weights, memory: Memory, seen: Seen) -> tuple[Decision, Memory]:
        return bound.decide(weights, memory, seen, jax.random.key(0), Listening(0))

    jax.eval_shape(act, bound.weight_shapes, bound.blank_memory(1), bound.spaces.blank_seen(1))
    return read
