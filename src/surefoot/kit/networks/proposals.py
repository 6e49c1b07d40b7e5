"""How networks see a rule's proposal, and start as that rule (Silver et al., 2018).

For reals, an algorithm's action is only the correction: 0 is the proposal, and ±1 is a `unit` away,
which is twice the spread of the rule's own actions. Choices give the proposed option a lead.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.spaces.arrays import Action, Observation, Proposal, Seen
from surefoot.envs.spaces.entries import PROPOSAL, Entry
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.maths.arrays import equal_runs
from surefoot.kit.maths.distributions import forbid
from surefoot.kit.maths.moments import RunningMoments, masked_moments
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.finding import action_layout
from surefoot.kit.networks.tables.spans import (
    ActionLayout,
    Choices,
    Span,
    in_every_row,
    split_by_spans,
)

STRAYING = 0.15
"""The chance, at the start, that a sampled choice is not the proposed one."""
_MOST_GROWTH_OF_A_LEAD = 1.0  # In logits, so that this chance stays above 6%.
_SPREADS_IN_A_UNIT = 2.0
# With the bounds at ±1: before the rule has been seen, at the least, and if it never varies.
_FIRST_UNIT, _LEAST_UNIT, _UNIT_IF_CONSTANT = 0.1, 0.02, 0.5
_LEAST_UNIT_IF_WHOLE = 2.0  # In options, or in steps of a Box of whole numbers.
_LEAST_VARIANCE, _CLIP = 1e-10, 10.0


@dataclass(frozen=True)
class ProposalReader:
    """Reads the proposal's entry as the action is laid out: a row's part goes beside that row."""

    entry: Entry
    layout: ActionLayout
    is_ordered: bool
    least_units: tuple[float, ...]  # For each of the entry's numbers.

    @classmethod
    def of(cls, spaces: Spaces, network: NetworkSettings) -> "ProposalReader | None":
        """The reader for a policy that improves a rule, and None for any other."""
        if (entry := spaces.observation.extras.get(PROPOSAL)) is None:
            return None
        actions = spaces.action
        least = [_LEAST_UNIT_IF_WHOLE] * len(actions.options)
        for scale in actions.linear_scales:
            steps = _LEAST_UNIT_IF_WHOLE if scale.is_integer else 0
            least += np.maximum(steps / scale.half_range.clip(1), _LEAST_UNIT).tolist()
        layout = action_layout(spaces, network)
        return cls(entry, layout, actions.is_ordered, tuple(least))

    @property
    def _spans(self) -> list[Span]:
        """The spans of the entry's numbers."""
        return [*self.layout.for_each_choice(1), *self.layout.reals]

    def first_moments(self) -> RunningMoments:
        """The moments before any proposal. A table's rows share theirs."""
        return RunningMoments.start((sum(span.width for span in self._spans),))

    def moments_with(
        self, moments: RunningMoments, observation: Observation, valid: Array
    ) -> RunningMoments:
        """The moments with the proposals of some `[T, B]` rows added."""
        found = []
        for span, values in split_by_spans(self.entry.view(observation), self._spans):
            rows = values.reshape(*valid.shape, max(span.n_rows, 1), span.width)
            found.append(masked_moments(rows, jnp.broadcast_to(valid[..., None], rows.shape[:-1])))
        mean, variance = map(jnp.concatenate, zip(*found, strict=True))
        return moments.merged(mean, variance, valid.sum(dtype=jnp.float32))

    def read(self, observation: Observation, moments: RunningMoments) -> Proposal:
        """The proposal in observations that are not yet normalised."""
        values, is_first = self.entry.view(observation), moments.count == 0
        mean, variance = (in_every_row(x, self._spans) for x in (moments.mean, moments.variance))
        unit = _SPREADS_IN_A_UNIT * jnp.sqrt(variance)
        unit = jnp.where(variance > _LEAST_VARIANCE, unit, _UNIT_IF_CONSTANT)
        unit = jnp.maximum(
            jnp.where(is_first, _FIRST_UNIT, unit), jnp.array(self.least_units, jnp.float32)
        )
        mean, unit = (jnp.broadcast_to(x, values.shape) for x in (mean, unit))
        standardised = jnp.clip(_SPREADS_IN_A_UNIT * (values - mean) / unit, -_CLIP, _CLIP)
        choices, reals = jnp.split(values, [len(self.layout.options)], -1)
        is_first = jnp.broadcast_to(is_first, values.shape[:-1])
        return Proposal(Action(choices.astype(jnp.int32), reals), unit, standardised, is_first)

    def n_inputs(self, group: int) -> int:
        """How many numbers `inputs` gives."""
        return sum(span.width for span in self._input_spans if span.group == group)

    def inputs(self, seen: Seen, group: int) -> list[Array]:
        """What each row of a group of tables sees of it; for group 0, what belongs to no row."""
        assert seen.proposal is not None
        proposal, values, start = seen.proposal, [], 0
        for choices in self.layout.choices:
            columns = slice(start, start + len(choices.options))
            start = columns.stop
            flags = _one_hot(proposal.action.choices[..., columns], choices.options)
            if self.is_ordered and not choices.n_targets:
                values.append(proposal.standardised[..., columns])
            elif choices.n_rows and choices.n_targets:
                pairs = flags.reshape(*flags.shape[:-1], choices.n_rows, -1)[
                    ..., : choices.n_targets
                ]
                values += [pairs.sum(-1), pairs.sum(-2)]
            else:
                values.append(flags)
        joined = jnp.concatenate([*values, proposal.standardised[..., start:]], -1)
        parts = split_by_spans(joined, self._input_spans)
        return [span.by_row(part) if group else part for span, part in parts if span.group == group]

    @property
    def _input_spans(self) -> list[Span]:
        chosen = [span for part in self.layout.choices for span in self._spans_to_see(part)]
        return [*chosen, *self.layout.reals]

    def _spans_to_see(self, choices: Choices) -> list[Span]:
        if self.is_ordered and not choices.n_targets:
            return choices.for_each_choice(1)
        if choices.n_rows and choices.n_targets:  # Whether a row picks one; how often it is picked.
            picked = Span(1, choices.n_targets, group=choices.target_group)
            return [*choices.for_each_choice(1), picked]
        return choices.for_each_option()


def _one_hot(choices: Array, options: tuple[int, ...]) -> Array:
    """`[..., K]` choices as `[..., sum(options)]` flags."""
    runs = (
        jax.nn.one_hot(choices[..., columns], size, dtype="float32")
        for columns, _, size in equal_runs(options)
    )
    return jnp.concatenate([run.reshape(*choices.shape[:-1], -1) for run in runs], -1)


def with_leads(
    logits: Array, choices: Array, learned: Array, mask: Array, options: tuple[int, ...]
) -> Array:
    """`[..., sum(options)]` logits that favour `[..., K]` proposed choices, by `learned` more.

    With all else zero, the other allowed options share the chance `STRAYING`, however many there
    are. The lead can fall without limit, but can grow only a little. Most options are worse than a
    good rule's, so a policy would otherwise stop trying them before it had found the better ones.
    """
    found, rows = [], choices.shape[:-1]
    for columns, flat, size in equal_runs(options):
        scores = logits[..., flat].reshape(*rows, -1, size)
        is_proposed = jax.nn.one_hot(choices[..., columns], size, dtype=bool)
        is_other = mask[..., flat].reshape(scores.shape) & ~is_proposed
        is_other |= ~is_other.any(-1, keepdims=True)  # Then the mask alone decides.
        highest = jax.lax.stop_gradient(forbid(scores, is_other).max(-1, keepdims=True))
        others = jnp.log(jnp.exp(forbid(scores - highest, is_other)).sum(-1)) + highest[..., 0]
        margin = jnp.where(is_proposed, scores, 0).sum(-1) + learned[..., columns]
        margin += jnp.log(is_other.sum(-1, dtype=jnp.float32)) - others
        margin = jnp.minimum(margin, _MOST_GROWTH_OF_A_LEAD)
        leading = others + math.log(1 / STRAYING - 1) + margin
        found.append(jnp.where(is_proposed, leading[..., None], scores).reshape(*rows, -1))
    return jnp.concatenate(found, -1)


def first_gain(has_vectors: bool) -> float:
    """The size of a head's last weights at the start.

    Vectors at zero would never learn what suits what, so such a head needs `silent_at_first`.
    """
    return 0.1 if has_vectors else 0.0


def silent_at_first(outputs: Array, proposal: Proposal) -> Array:
    """A head's outputs, or zeros until training has taken in its first steps."""
    return jnp.where(proposal.is_first[..., None], 0, outputs)


def moved_to(proposal: Proposal, standardised: Array) -> Proposal:
    """The proposal of reals that has another standardised value."""
    shift = (standardised - proposal.standardised) * proposal.unit / _SPREADS_IN_A_UNIT
    action = Action(proposal.action.choices, proposal.action.reals + shift)
    return Proposal(action, proposal.unit, standardised, proposal.is_first)


def corrected(action: Action, seen: Seen) -> Action:
    """The action for the env. With `improve`, a policy's own reals only correct the proposal."""
    if (proposal := seen.proposal) is None:
        return action
    return Action(action.choices, proposal.action.reals + proposal.unit_of_reals * action.reals)


def as_correction(action: Action, seen: Seen) -> Action:
    """The inverse of `corrected`."""
    if (proposal := seen.proposal) is None:
        return action
    return Action(action.choices, (action.reals - proposal.action.reals) / proposal.unit_of_reals)
