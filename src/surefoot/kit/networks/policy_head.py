"""The last layer of an actor, which gives a distribution over any action space."""

from itertools import accumulate

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Seen
from surefoot.kit.maths.combinations import VECTOR_SIZE, Combinations
from surefoot.kit.maths.distributions import Distribution, forbid
from surefoot.kit.maths.gated import GatedDistribution
from surefoot.kit.maths.ordered import N_PARAMETERS, ordered_logits
from surefoot.kit.networks import proposals
from surefoot.kit.networks.model import Setup
from surefoot.kit.networks.tables.finding import action_layout
from surefoot.kit.networks.tables.heads import Features, FeatureSizes, Head, action_head, apply_head
from surefoot.kit.networks.tables.spans import ActionLayout, Choices, Span, in_every_row

# Small last weights start the policy close to uniform, whatever it sees.
_POLICY_GAIN = 0.01
# Vectors near zero would sit at a saddle, where neither option learns what suits the other.
_VECTOR_GAIN = 0.5
_FIRST_GATE_LOGIT = -1.0
_LOG_STD_RANGE = (-20.0, 2.0)


class PolicyHead(eqx.Module):
    """From a torso's features to a `Distribution`.

    Its outputs are the choices' scores, the reals' means, any shifts of their spread, any leads
    for a rule's choices, and any vectors by which the choices depend on one another, or else a
    gate for all the rows.
    """

    output: Head
    log_std: Array | None  # One for each real, or each of a row's. None if it follows the state.
    log_std_init: float = eqx.field(static=True)
    mean_init: float = eqx.field(static=True)
    layout: ActionLayout = eqx.field(static=True)
    ends: tuple[int, ...] = eqx.field(static=True)  # Of all those parts but the last.
    is_ordered: bool = eqx.field(static=True)
    has_gate: bool = eqx.field(static=True)
    has_vectors: bool = eqx.field(static=True)
    combinations: Combinations | None = eqx.field(static=True)  # If the choices are made together.

    def __init__(
        self, setup: Setup, sizes: FeatureSizes, key: Array, spread: str | None = None
    ) -> None:
        """`spread` replaces `network.log_std`; `fixed` holds it at its starting value."""
        actions, spread = setup.spaces.action, spread or setup.network.log_std
        self.layout = layout = action_layout(setup.spaces, setup.network)
        self.mean_init, self.log_std_init = setup.network.mean_init, setup.network.log_std_init
        self.is_ordered, improves = actions.is_ordered, setup.spaces.has_proposal
        if improves:
            self.mean_init = 0.0
        is_joint = len(actions.options) > 1 and (actions.has_joint_mask or layout.chooses_together)
        self.combinations = (
            Combinations(actions.options, actions.has_joint_mask) if is_joint else None
        )
        scores = [span for choices in layout.choices for span in self._spans(choices)]
        shifts = layout.reals if spread == "state" else ()
        vectors = layout.for_each_option(VECTOR_SIZE) if is_joint else []
        leads = ([Span(1)] if is_joint else layout.for_each_choice(1)) if improves else []
        parts = scores, layout.reals, shifts, leads
        self.ends = tuple(accumulate(sum(span.size for span in part) for part in parts))
        spans = [*scores, *layout.reals, *shifts, *leads, *vectors]
        is_all_by_row = all(choices.n_rows and not choices.n_targets for choices in layout.choices)
        self.has_gate = is_all_by_row and not (
            actions.n_reals or is_joint or improves or setup.network.simple_rows
        )
        if self.has_gate:
            spans.append(Span(1))
        self.has_vectors = is_joint or any(span.n_partners for span in spans)
        gain = _VECTOR_GAIN if self.has_vectors else _POLICY_GAIN
        gain = proposals.first_gain(self.has_vectors) if improves else gain
        self.output = action_head(sizes, spans, setup.network, key, gain)
        n_free = sum(span.width for span in layout.reals) if spread == "free" else 0
        self.log_std = jnp.full(n_free, self.log_std_init, "float32") if n_free else None

    @property
    def options(self) -> tuple[int, ...]:
        """How many options each choice has."""
        return self.layout.options

    @property
    def n_reals(self) -> int:
        """How many reals the action has."""
        return sum(span.size for span in self.layout.reals)

    def _are_quantities(self, choices: Choices) -> bool:
        return self.is_ordered and not choices.n_targets

    def _spans(self, choices: Choices) -> list[Span]:
        if self._are_quantities(choices):
            return choices.for_each_choice(N_PARAMETERS)
        return choices.for_each_option()

    def __call__(self, features: Features) -> Distribution:
        outputs, mask = apply_head(self.output, features), features.seen.mask
        if (proposal := features.seen.proposal) and self.has_vectors:
            outputs = proposals.silent_at_first(outputs, proposal)
        scores, mean, shift, leads, rest = jnp.split(outputs, self.ends, axis=-1)
        logits = scores
        if self.options and (self.is_ordered or proposal):
            logits = self._logits(scores, leads, features.seen)
        if together := self.combinations:
            logits = together.scores(logits, rest.reshape(*logits.shape, VECTOR_SIZE))
            mask = together.mask(mask)
            if proposal:
                number = together.number(proposal.action.choices)[..., None]
                logits = proposals.with_leads(logits, number, leads, mask, (together.count,))
        if self.mean_init:
            mean += self.mean_init
        if shift.shape[-1]:
            log_std = jnp.clip(self.log_std_init + shift, *_LOG_STD_RANGE)
        else:
            free, reals = self.log_std, self.layout.reals
            constant = self.log_std_init if free is None else in_every_row(free, reals)
            log_std = jnp.broadcast_to(constant, mean.shape).astype(mean.dtype)
        parts = forbid(logits, mask), mean, log_std, self.options
        distribution = Distribution(*parts, is_joint=together is not None)
        if self.has_gate:
            return GatedDistribution.over(distribution, rest[..., 0] + _FIRST_GATE_LOGIT)
        return distribution

    def _logits(self, scores: Array, leads: Array, seen: Seen) -> Array:
        """The choices' logits, where they are not the scores themselves: bells, or with leads."""
        logits, proposal, start = [], seen.proposal, 0
        for choices in self.layout.choices:
            columns = slice(start, start + len(choices.options))
            start = columns.stop
            size = sum(span.size for span in self._spans(choices))
            part, scores = scores[..., :size], scores[..., size:]
            if self._are_quantities(choices):
                part = part.reshape(*part.shape[:-1], -1, N_PARAMETERS)
                part += jnp.broadcast_to(
                    jnp.array([self.mean_init, self.log_std_init, 0]), part.shape
                )
                around = None
                if proposal:
                    centre = proposal.action.choices[..., columns].astype(part.dtype)
                    around = centre, proposal.unit[..., columns]
                part = ordered_logits(part, choices.options, bool(choices.n_rows), around)
            elif proposal and not self.combinations:
                first = sum(self.options[: columns.start])
                mask = seen.mask[..., first : first + size]
                proposed = proposal.action.choices[..., columns]
                lead = leads[..., columns]
                part = proposals.with_leads(part, proposed, lead, mask, choices.options)
            logits.append(part)
        return jnp.concatenate(logits, -1)
