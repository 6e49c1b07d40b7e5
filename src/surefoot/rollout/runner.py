"""Calling a policy on NumPy arrays: in training, in evaluation, as an opponent and in `act`.

Nothing here imports JAX, so a worker need not.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.rules import as_action
from surefoot.envs.spaces.actions.proposals import Proposed, encode_proposal
from surefoot.envs.spaces.actions.runaway import guarded_decoder
from surefoot.envs.spaces.entries import PROPOSAL
from surefoot.envs.spaces.pair import Spaces
from surefoot.native.function import Call, WeightArrays, for_every_row, zeros
from surefoot.native.policy_step import PolicyStep

_ROUNDING = 1e-6
Place = int | tuple[int, int]
"""An index into an `ObservationBuffer`: an env, or a row and a column."""


class ObservationBuffer:
    """Observations with their action masks, checked and packed as a policy reads them."""

    def __init__(self, step: PolicyStep, spaces: Spaces, *shape: int) -> None:
        self.arrays = zeros(step.seen, *shape)
        self.views = step.seen_layout.views(self.arrays)
        self.first, self._mask = self.views.first, self.views.mask
        self._mask[...] = True
        self.has_masks = spaces.observation.holds_mask
        """Until it has, every place allows every action, and no mask needs to be written."""
        self._write, self._read_mask = spaces.observation.writer(self.views), spaces.read_mask

    def write(self, place: Place, observation: Any, mask: Any, is_final: bool = False) -> None:
        """Store an observation. Nothing is chosen in a final one, so it needs no valid mask."""
        self._write(place, observation)
        if mask is not None or self.has_masks:
            self.has_masks = True
            flat = self._read_mask(observation, mask, is_final)
            self._mask[place] = True if flat is None else flat

    def spare_privileged(self, spaces: Spaces) -> None:
        """From here on, take observations that lack what only a critic reads."""
        self._write = spaces.observation.writer(self.views, is_for_acting=True)

    def load(self, arrays: Sequence[np.ndarray]) -> None:
        """Fill the first rows from another buffer's `arrays`."""
        for own, theirs in zip(self.arrays, arrays, strict=True):
            own[: len(theirs)] = theirs
        self.has_masks |= not self._mask.all()


class ProposalBuffer(ObservationBuffer):
    """A buffer for observations that come with a rule's proposal."""

    def __init__(self, step: PolicyStep, spaces: Spaces, *shape: int) -> None:
        super().__init__(step, spaces, *shape)
        self._codec = spaces.action
        self.proposals = spaces.observation.extras[PROPOSAL].view(self.views)

    def write(self, place: Place, observation: Proposed, mask: Any, is_final: bool = False) -> None:
        super().write(place, observation.observation, mask, is_final)
        allowed = np.ones_like(self._mask[place]) if is_final else self._mask[place]
        try:
            self.proposals[place] = encode_proposal(self._codec, observation.action, allowed)
        except InputError:
            if not is_final:
                raise
            self.proposals[place] = 0


def observation_buffer(step: PolicyStep, spaces: Spaces, *shape: int) -> ObservationBuffer:
    """A buffer that also takes a rule's proposals, if the spaces have them."""
    return (ProposalBuffer if spaces.has_proposal else ObservationBuffer)(step, spaces, *shape)


class PolicyRunner:
    """Runs a policy's step for a batch of envs, and keeps the memory of each slot.

    A slot is one agent in one env, and has the number `env * n_agents + agent`. A call acts for
    one slot of each env. A plain env has one agent, so its slot never changes.
    """

    def __init__(self, step: PolicyStep, spaces: Spaces, n_agents: int = 1) -> None:
        self._step, n_envs = step, step.n_envs
        self.constants = np.zeros(*step.constants)
        self.observations = observation_buffer(step, spaces, n_envs)
        self.decisions = zeros(step.decision, n_envs)
        self.weights: WeightArrays = ()
        self.memory = zeros(step.memory, n_envs)
        """That of each env's present slot. It is an empty list if the policy has none."""
        self._next_memory = zeros(step.memory, n_envs)
        self._slot_memories = zeros(step.memory, n_envs * n_agents)
        self._slots = np.arange(n_envs) * n_agents
        self._decode = guarded_decoder(spaces.action)
        self.use_rows(
            [array[None] for array in self.observations.arrays],
            [array[None] for array in self.decisions],
        )

    def use_rows(self, seen: list[np.ndarray], decisions: list[np.ndarray]) -> None:
        """Read and write rows of these `[rows, envs, ...]` arrays, which saves copying to them."""
        rows, step = len(seen[0]), self._step
        self._inputs = [for_every_row(x, rows) for x in (self.constants, *self.memory)] + seen
        self._outputs = decisions + [for_every_row(x, rows) for x in self._next_memory]
        self._choices, self._reals = step.choices.view(decisions), step.reals.view(decisions)
        self._calls: dict[PolicyStep, Call] = {}
        self.use_step(step)

    def use_step(self, step: PolicyStep) -> None:
        """Go on with another step of the same policy and layout, such as its greedy one."""
        if step not in self._calls:
            self._calls[step] = step.function.bind(self._inputs, self._outputs)
            if self.weights:
                self._calls[step].set_weights(self.weights)
        self._step, self._call = step, self._calls[step]

    def set_weights(self, weights: WeightArrays) -> None:
        """Act with these from now on. They must be given again after each change."""
        self.weights = weights
        for call in self._calls.values():
            call.set_weights(weights)

    def select(self, envs: int | slice, slots: int | np.ndarray) -> None:
        """Have these envs act for these slots."""
        for present, by_slot in zip(self.memory, self._slot_memories, strict=True):
            by_slot[self._slots[envs]] = present[envs]
            present[envs] = by_slot[slots]
        self._slots[envs] = slots

    def choose(self, row: int = 0) -> list[Any]:
        """Each env's action. Until `advance_memory`, calling it again gives the same."""
        self._call(row)
        return self._decode(self._choices[row], self._reals[row])

    def advance_memory(self, envs: list[int] | None = None) -> None:
        """Keep the memory that the last `choose` led to, in all envs or in some."""
        for present, following in zip(self.memory, self._next_memory, strict=True):
            if envs is None:
                present[...] = following
            else:
                present[envs] = following[envs]

    def slot_memories(self) -> list[np.ndarray]:
        """The memory of every slot."""
        self.select(slice(None), self._slots)
        return self._slot_memories

    def load_memories(self, memories: Sequence[np.ndarray]) -> None:
        """The inverse of `slot_memories`."""
        self._slot_memories = [np.array(by_slot) for by_slot in memories]
        for present, by_slot in zip(self.memory, self._slot_memories, strict=True):
            present[...] = by_slot[self._slots]


class PolicyPlayer(PolicyRunner):
    """A runner for a policy that is not learning. It is a `Player`, and takes agents by any name.

    Its `constants` are, for each env, the seed of its random draws and the count of them.
    """

    def __init__(
        self, step_for: Callable[[bool], PolicyStep], spaces: Spaces, greedy: bool
    ) -> None:
        """`step_for(greedy)` gives the step that takes the best action, or the one that samples."""
        step = step_for(greedy)
        super().__init__(step, spaces)
        self.observations.spare_privileged(spaces)
        self.greedy, self._step_for = greedy, step_for
        self._chosen = step.choices.view(self.decisions), step.reals.view(self.decisions)
        self._agents: list[Hashable] = [None] * step.n_envs
        self._slot_of: dict[tuple[int, Hashable], int] = {
            (env, None): env for env in range(step.n_envs)
        }

    def set_greedy(self, greedy: bool) -> None:
        """Take the best action from now on, or sample."""
        self.use_step(self._step_for(greedy))
        self.greedy = greedy

    def take_over(self, other: "PolicyPlayer") -> None:
        """Go on from where a player of the same policy is, for other numbers of rows."""
        self.set_greedy(other.greedy)
        self.constants[...] = other.constants
        if self.memory:
            self._agents, self._slot_of, self._slots = other._agents, other._slot_of, other._slots
            self.load_memories(other.slot_memories())

    def reseed(self, env: int, seed: int) -> None:
        """Start an env's sampling afresh."""
        self.constants[env] = seed, 0

    def show(
        self, env: int, agent: Hashable, observation: Any, mask: Any, first: bool, is_final: bool
    ) -> None:
        """Take what an env's next action is chosen for."""
        if self.memory and agent != self._agents[env]:
            self._select_agent(env, agent)
        self.observations.write(env, observation, mask, is_final)
        self.observations.first[env] = first

    def _select_agent(self, env: int, agent: Hashable) -> None:
        slot = self._slot_of.setdefault((env, agent), len(self._slot_of))
        if slot == len(self._slot_memories[0]):
            self.load_memories(
                [np.concatenate([x, np.zeros_like(x)]) for x in self.slot_memories()]
            )
        self.select(env, slot)
        self._agents[env] = agent

    def act(self) -> list[Any]:
        """Each env's action. The memory and the random draws move on by a step."""
        self._call(0)
        if self.memory:
            self.advance_memory()
        if not self.greedy:
            self.constants[:, 1] += 1
        return self._decode(*self._chosen)


class ImprovingPlayer(PolicyPlayer):
    """A player that corrects a rule. Where it changes nothing, it gives the rule's very numbers.

    Scaling an amount to ±1 and back could turn 3 into 2.9999998, which an env may round down.
    """

    observations: ProposalBuffer

    def __init__(
        self, step_for: Callable[[bool], PolicyStep], spaces: Spaces, greedy: bool
    ) -> None:
        super().__init__(step_for, spaces, greedy)
        self._codec = spaces.action
        self._proposed: dict[int, Any] = {}

    def show(
        self, env: int, agent: Hashable, observation: Any, mask: Any, first: bool, is_final: bool
    ) -> None:
        super().show(env, agent, observation, mask, first, is_final)
        self._proposed[env] = None if is_final else observation.action

    def act(self) -> list[Any]:
        actions, codec = super().act(), self._codec
        if not codec.n_reals:
            return actions
        chosen = np.concatenate(self._chosen, -1)
        for env in np.flatnonzero((chosen == self.observations.proposals).all(-1)).tolist():
            if self._proposed.get(env) is not None:
                own = as_action(self._proposed[env], codec.space)
                (_, ours), (_, its) = codec.encode(actions[env]), codec.encode(own)
                if codec.space.contains(own) and np.abs(ours - its).max() < _ROUNDING:
                    actions[env] = own
        return actions


def new_player(
    step_for: Callable[[bool], PolicyStep], spaces: Spaces, weights: WeightArrays, greedy: bool
) -> PolicyPlayer:
    """A player with these weights. It corrects a rule, if the spaces have its proposals."""
    player = (ImprovingPlayer if spaces.has_proposal else PolicyPlayer)(step_for, spaces, greedy)
    player.set_weights(weights)
    return player
