"""A trained policy, and its file. Loading one and acting import JAX only where they must."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.envs.spaces.actions.masks import mask_in
from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.spaces.wording import brief
from surefoot.policy.acting_state import ThreadStates
from surefoot.policy.batches import each_info
from surefoot.policy.files import policy_file, read_policy
from surefoot.policy.serving import Served
from surefoot.runs.folder import PathLike
from surefoot.runs.tensor_file import write_tree

if TYPE_CHECKING:
    from surefoot.policy.proposals import Info
    from surefoot.policy.trained import Trained
    from surefoot.policy.wrapped import WrapperCheck

NO_MASK = (
    "This was trained with action masks, and without one it could choose a forbidden "
    "action. Pass the env's mask as {}=. To allow every action, pass a mask of ones."
)


class Policy:
    """A trained policy. It takes the observations of `make_env`'s env, and gives its actions.

    Get one from `surefoot.load`, `run.policy` or `agent.policy`. Threads may share it.
    """

    def __init__(self, parts: "Trained | Served") -> None:
        self._served = served = parts if isinstance(parts, Served) else parts.served()
        self.steps = served.steps
        """How many steps it was trained for."""
        self._states = ThreadStates(served)
        self._needs_mask = served.traits.has_masks and takes_mask(served.spaces)
        self._check_wrappers: WrapperCheck | None = None
        if served.traits.has_wrappers:
            from surefoot.policy import wrapped

            self._check_wrappers = wrapped.WrapperCheck(served.trained)
        teams = served.trained.teams if served.traits.has_teams else {}
        self.policies = {name: Policy(own) for name, own in teams.items()}
        """With `agents.policies`, each team's own policy."""
        self._team_of = {x: name for name, own in teams.items() for x in own.settings.agents.learn}
        if teams:
            self.reset(served.traits.seed)

    def _playing(self, agent: Any) -> "Policy":
        """The policy of an agent's team."""
        if (team := self._team_of.get(str(agent))) is None:
            raise InputError(
                f"This policy has teams, so agent= must say who acts, and {agent!r:.80} is in none "
                f"of them. They have: {', '.join(self._team_of):.400}."
            )
        return self.policies[team]

    @property
    def _trained(self) -> "Trained":
        return self._served.trained

    @property
    def observation_space(self) -> gym.Space:
        """The space of what `act` takes: the env's, behind its wrappers."""
        self._check_has_no_teams()
        return self._served.spaces.observation.space

    @property
    def action_space(self) -> gym.Space:
        """The space of what `act` gives."""
        self._check_has_no_teams()
        return self._served.spaces.action.space

    @property
    def config(self) -> dict[str, Any]:
        """The settings that it was trained with."""
        return self._trained.config

    def act(
        self,
        obs: Any,
        greedy: bool = True,
        mask: Any = None,
        *,
        agent: Any = None,
        info: "Info" = None,
    ) -> Any:
        """The action for one observation: the best one, or a sample.

        Each `agent` of a PettingZoo env has a memory of its own, and is played by its team's
        policy. `info` is the env's: it supplies any `mask`, and is what a rule in `improve` is
        called with.
        """
        if self.policies:
            return self._playing(agent).act(obs, greedy, mask, agent=agent, info=info)
        if info and mask is None:
            mask = mask_in(info)
        if mask is None and self._needs_mask:
            raise InputError(NO_MASK.format("mask"))
        if self._check_wrappers:
            self._check_wrappers(obs)
        return self._states.current().act(obs, mask, agent, greedy, info)

    def act_batch(
        self,
        observations: Any,
        masks: Any = None,
        greedy: bool = True,
        *,
        first: Any = None,
        info: Any = None,
    ) -> Any:
        """The stacked actions for a list of observations, or for a vector env's batch.

        Each row has a memory of its own. `first` flags the rows that start an episode. `info` is a
        list too, or the vector env's.
        """
        self._check_has_no_teams()
        if (info := each_info(info)) and masks is None:
            masks = [mask_in(own or {}) for own in info]
        if self._needs_mask and (not np.iterable(masks) or any(mask is None for mask in masks)):
            raise InputError(NO_MASK.format("masks"))
        if self._check_wrappers:
            self._check_wrappers(observations)
        return self._states.current().act_batch(observations, masks, bool(greedy), first, info)

    def reset(self, seed: int | None = None) -> None:
        """Start an episode for this thread, with a clear memory. A seed restarts the sampling."""
        self._states.start(seed)
        for name, own in self.policies.items():  # Teams must not make the same draws.
            own.reset(None if seed is None else derive_seed(seed, name))

    def value(self, obs: Any, mask: Any = None, *, agent: Any = None, info: "Info" = None) -> float:
        """The discounted reward that it expects from here, in the env's own units."""
        return float(self._describe("value", obs, mask, agent, info))

    def q_values(
        self,
        obs: Any,
        mask: Any = None,
        *,
        action: Any = None,
        agent: Any = None,
        info: "Info" = None,
    ) -> np.ndarray:
        """The expected discounted reward of each discrete action; -inf for a forbidden one.

        `q_values(obs, action)` gives that action's: for Box actions, one from each critic.
        """
        if self.policies:
            return self._playing(agent).q_values(obs, mask, action=action, agent=agent, info=info)
        if action is None and mask is not None and not self._states.current().is_mask(obs, mask):
            action, mask = mask, None
        return self._describe("q_values", obs, mask, agent, info, action)

    def log_prob(
        self, obs: Any, action: Any, mask: Any = None, *, agent: Any = None, info: "Info" = None
    ) -> float:
        """The log of the chance that it samples `action`; of the density, in the env's units."""
        if self._served.spaces.action.total is not None:
            raise InputError(
                "This policy has no log_prob: actions that keep actions.total have no density in "
                "their Box."
            )
        return float(self._describe("log_prob", obs, mask, agent, info, action))

    def probabilities(
        self, obs: Any, mask: Any = None, *, agent: Any = None, info: "Info" = None
    ) -> np.ndarray:
        """The probability of each option of each discrete choice, end to end."""
        return self._describe("probabilities", obs, mask, agent, info)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """A copy of each array of its networks and its normaliser, by its stored name."""
        return {
            f"{team}.{name}" if team else name: array.copy()
            for team, own in (self._trained.teams or {"": self._trained}).items()
            for name, array in own.named_weights().items()
        }

    @property
    def q_table(self) -> np.ndarray:
        """Q-learning's table: a row for each state, and a column for each action."""
        if not self._trained.bound.is_table:
            raise self._lacks("q_table")
        return np.array(self._trained.weights.policy.table)

    def make_env(self, env: Any = None, **kwargs: Any) -> Any:
        """The env that it was trained on, or `env`, behind the same wrappers.

        `kwargs`, such as `render_mode`, go to the env's constructor. If they change its
        numbers of rows, the policy gives that env's actions from then on.
        """
        from surefoot.envs.multi_agent.game import game_in
        from surefoot.envs.wrappers.proposing import proposing
        from surefoot.policy.wrapped import acting_wrappers

        made = self._trained.env_source(env, kwargs).make()
        for own in (self, *self.policies.values()):
            own._check_wrappers = None
        if (game := game_in(made)) and acting_wrappers(self._trained):
            from surefoot.envs.multi_agent.viewed import viewed

            return viewed(game, self._trained.settings.agents.learners)
        if acting_wrappers(self._trained) and (rule := self._trained.rule()):
            made = proposing(made, rule)  # `act` cannot show it what lies beneath them.
        with suppress(InputError):  # `act` will say why it cannot serve this env.
            fitted = self._trained.for_env(made)
            if fitted.bound.spaces != self._states.spaces:
                self._states = ThreadStates(fitted.served())
        return game.raw if game else made

    def save(self, path: PathLike) -> None:
        """Write one file that `surefoot.load` reads."""
        write_tree(Path(path).expanduser(), "policy", self._trained.to_tree())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts an episode afresh, with machine code and arrays of its own."""
        return Policy, (self._trained,)

    def __repr__(self) -> str:
        return f"<Policy: {self._name} after {self.steps:,} steps>"

    @property
    def _name(self) -> str:
        return self._trained.algorithm_name

    def _describe(
        self, name: str, obs: Any, mask: Any, agent: Any, info: "Info", action: Any = None
    ) -> np.ndarray:
        if self.policies:
            return self._playing(agent)._describe(name, obs, mask, agent, info, action)
        if info and mask is None:
            mask = mask_in(info)
        if self._check_wrappers:
            self._check_wrappers(obs)
        facts = self._states.current().describe(obs, mask, agent, action, info)
        if name not in facts:
            raise self._lacks(name)
        if name in ("value", "q_values"):
            self._states.spaces.observation.check_privileged(obs)
        # An action's value, and a critic's value of a state, are the same under any mask.
        ignores_mask = name == "q_values" or (name == "value" and "q_values" not in facts)
        if mask is None and self._needs_mask and not ignores_mask:
            raise InputError(NO_MASK.format("mask"))
        return facts[name][0]

    def _check_has_no_teams(self) -> None:
        if self.policies:
            first, *_ = self.policies
            raise InputError(
                f"This takes one team's policy, and these are several: {', '.join(self.policies)}. "
                f"Give one, as in policies['{first}'] or RUN/policies/{first}.safetensors."
            )

    def _lacks(self, name: str) -> InputError:
        from surefoot.kit import ContinuousModel

        message = f"This {self._name} policy for {brief(self.action_space)} has no {name}"
        if name in ("value", "q_values") and self._trained.settings.agents.central_critic:
            message += " for an observation alone, since its critic reads the env's state"
        elif name == "q_values" and isinstance(self._trained.weights.policy, ContinuousModel):
            message += " but those of a given action: call q_values(obs, action)"
        return InputError(f"{message}.")


def takes_mask(spaces: Spaces) -> bool:
    """Whether there are choices to mask, and no place for the mask in the observation."""
    is_held = spaces.observation.holds_mask and not spaces.action.has_joint_mask
    return bool(spaces.action.options) and not is_held


def inside(policy: Policy) -> "Trained":
    """The parts of a policy with no teams. As a method, this would be public."""
    policy._check_has_no_teams()
    return policy._trained


def whole(policy: Policy) -> "Trained":
    """The parts of any policy, for a caller that can handle teams."""
    return policy._trained


def load(
    path: PathLike,
    *,
    best: bool = False,
    trust: bool = False,
    algorithm: Any = None,
    network: Any = None,
    improve: Any = None,
) -> Policy:
    """The policy in a file or a checkpoint, or a run's latest one; with `best`, its best.

    If it was trained with your own algorithm or network, name that again, or pass `trust`.
    A subclass of a built-in algorithm needs no source, unless it builds a model of its own.
    One that improves a rule needs that to act: give it again as `improve`, or pass `trust`.
    Such a run always gives its best policy.
    """
    file = policy_file(path, best)
    tree = read_policy(file)
    spaces = Spaces.from_data(tree["spaces"])

    def get_trained() -> "Trained":
        from surefoot.policy.trained import from_tree

        return from_tree(file, tree, spaces, trust, algorithm, network, improve)

    is_as_stored = algorithm is None and network is None and improve is None and "teams" not in tree
    return Policy(Served(spaces, tree["steps"], get_trained, tree if is_as_stored else None))
