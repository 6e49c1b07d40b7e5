"""Running statistics that keep observations and rewards near unit scale."""

from collections.abc import Sequence
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Observation, Seen
from surefoot.envs.spaces.entries import Entry
from surefoot.kit.maths.moments import RunningMoments, masked_moments
from surefoot.kit.networks.model import Setup
from surefoot.kit.networks.proposals import ProposalReader
from surefoot.kit.networks.tables.finding import find_tables
from surefoot.kit.networks.tables.table import Table

_CLIP = 10.0
# Early play is close to random. Later, always serving the head of a queue would look like a window.
_CHANGES_TO_BE_SURE = 200
SHIFTS_OF_A_WINDOW = 0.9


class Normaliser(eqx.Module):
    """The running statistics that are saved with a policy. A part that is turned off is None."""

    observations: RunningMoments | None
    returns: RunningMoments | None
    tables: tuple[Table, ...] = eqx.field(static=True, default=())  # Their rows are scaled alike.
    # For each table in doubt: the steps that shifted it, and those that changed it.
    shifts: Array | None = None
    # For each Sequence and Graph: the most rows of padding that a step has had; -1 before any.
    most_padding: Array | None = None
    # With `improve`: the moments of the rule's actions, whatever else is normalised.
    proposals: RunningMoments | None = None
    proposal: ProposalReader | None = eqx.field(static=True, default=None)

    @classmethod
    def start(cls, setup: Setup, *, observations: bool, rewards: bool) -> "Normaliser":
        """A normaliser that has seen nothing. The flags say what it scales."""
        n_reals, found = setup.spaces.observation.n_reals, find_tables(setup.spaces, setup.network)
        tables = [table for table in found if not table.is_always_flat]
        tables += [table.edges for table in found if table.edges]
        n_in_doubt, n_varying = sum(table.is_in_doubt for table in tables), len(_varying(tables))
        proposal = ProposalReader.of(setup.spaces, setup.network)
        return cls(
            RunningMoments.start((n_reals,)) if observations and n_reals else None,
            RunningMoments.start() if rewards else None,
            tuple(tables),
            jnp.zeros((n_in_doubt, 2), jnp.float32) if n_in_doubt else None,
            jnp.full(n_varying, -1, jnp.float32) if n_varying else None,
            proposal.first_moments() if proposal else None,
            proposal,
        )

    @property
    def _in_doubt(self) -> list[Table]:
        return [table for table in self.tables if table.is_in_doubt]

    def windows(self) -> dict[str, Array]:
        """Whether each table in doubt has proved a window of past steps, by its name."""
        if self.shifts is None:
            return {}
        is_window = self.shifts[:, 0] > SHIFTS_OF_A_WINDOW * self.shifts[:, 1]
        return {table.name: is_window[number] for number, table in enumerate(self._in_doubt)}

    def always_full(self) -> list[Table]:
        """The Sequences and Graphs that had all their rows at every step of training."""
        most = [] if self.most_padding is None else self.most_padding.tolist()
        return [table for table, n in zip(_varying(self.tables), most, strict=True) if n == 0]

    def seen(self, seen: Seen) -> Seen:
        """Reals standardised and clipped to ±10; symbols and images as they are."""
        observation, padded = seen.observation, [x for x in self.tables if x.has_padding]
        present = {table.name: table.is_filled(observation) for table in padded}
        windows = {
            name: jnp.broadcast_to(x, seen.first.shape) for name, x in self.windows().items()
        }
        seen = replace(seen, is_window=windows or None, present=present or None)
        if self.proposal and self.proposals:
            seen = replace(seen, proposal=self.proposal.read(observation, self.proposals))
        if self.observations is None:
            return seen
        mean, variance = self.moments()
        mean = jnp.broadcast_to(mean, observation.reals.shape)
        scale = jnp.broadcast_to(jax.lax.rsqrt(variance + 1e-8), observation.reals.shape)
        reals = jnp.clip((observation.reals - mean) * scale, -_CLIP, _CLIP)
        return replace(seen, observation=replace(observation, reals=reals))

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance of each real. A table's cell has those of its column."""
        assert self.observations is not None
        mean, variance = self.observations.mean, self.observations.variance
        for table, entry in self._real_entries():
            means, variances = (
                x[entry.columns].reshape(table.n_rows, -1) for x in (mean, variance)
            )
            centre = means.mean(0, keepdims=True)
            spread = (variances + (means - centre) ** 2).mean(0)
            mean, variance = _in_rows(mean, entry, centre[0]), _in_rows(variance, entry, spread)
        return mean, variance

    def _real_entries(self) -> list[tuple[Table, Entry]]:
        return [
            (table, entry) for table in self.tables for entry in table.entries if not entry.options
        ]

    @property
    def reward_unit(self) -> Array | float:
        """What rewards are divided by: the root mean square of the running discounted return.

        The standard deviation would be 0 on an env whose return is constant.
        """
        if self.returns is None:
            return 1.0
        mean_square = self.returns.variance + self.returns.mean**2
        return jnp.where(mean_square > 1e-30, jnp.sqrt(mean_square), 1.0)

    def with_observations(self, observation: Observation, counted: Array) -> "Normaliser":
        """These statistics with the counted rows of `[T, B]` observations added."""
        if self.observations is None:
            return self
        so_far = self.observations
        mean, variance = masked_moments(observation.reals, counted)
        for table, entry in self._real_entries():
            if table.has_padding:  # Its zeros would swamp the real rows.
                present = counted[..., None] & table.is_filled(observation)
                cells = entry.view(observation).reshape(*present.shape, -1)
                centre, spread = masked_moments(cells, present)
                is_new = present.any()
                centre = jnp.where(is_new, centre, _first_row(so_far.mean, entry))
                mean = _in_rows(mean, entry, centre)
                spread = jnp.where(is_new, spread, _first_row(so_far.variance, entry))
                variance = _in_rows(variance, entry, spread)
        added = counted.sum(dtype=jnp.float32)
        return replace(self, observations=so_far.merged(mean, variance, added))

    def with_returns(self, returns: Array, counted: Array) -> "Normaliser":
        """These statistics with the counted rows of `[T, B]` running returns added."""
        if self.returns is None:
            return self
        return replace(self, returns=self.returns.including(returns, counted))

    def with_proposals(self, observation: Observation, valid: Array) -> "Normaliser":
        """These statistics with what a rule proposed at some steps."""
        if not (self.proposal and self.proposals):
            return self
        moments = self.proposal.moments_with(self.proposals, observation, valid)
        return replace(self, proposals=moments)

    def with_rows(self, observation: Observation, valid: Array) -> "Normaliser":
        """These statistics with how full the Sequences and Graphs of some steps were."""
        if self.most_padding is None:
            return self
        counts = [(~table.is_filled(observation)).sum(-1) for table in _varying(self.tables)]
        most = jnp.stack([jnp.where(valid, table, -1).max() for table in counts])
        return replace(self, most_padding=jnp.maximum(self.most_padding, most))

    def with_moves(self, before: Observation, after: Observation, valid: Array) -> "Normaliser":
        """These statistics with what some steps did to the tables in doubt, until it is settled."""
        if self.shifts is None:
            return self
        counts = []
        for table in self._in_doubt:
            changed, shifted = table.moves(before, after)
            counts.append([(valid & flag).sum(dtype=jnp.float32) for flag in (shifted, changed)])
        is_open = self.shifts[:, 1:] < _CHANGES_TO_BE_SURE
        return replace(
            self, shifts=jnp.where(is_open, self.shifts + jnp.array(counts), self.shifts)
        )


def _varying(tables: Sequence[Table]) -> list[Table]:
    return [
        table for table in tables if table.entries[0].is_padded and not table.entries[0].is_edges
    ]


def _first_row(moments: Array, entry: Entry) -> Array:
    return moments[entry.start : entry.start + entry.size // entry.shape[0]]


def _in_rows(moments: Array, entry: Entry, row: Array) -> Array:
    """The moments of all the reals, with `row` in every row of an entry."""
    cells = jnp.broadcast_to(row[None], (entry.shape[0], len(row))).ravel()
    return jnp.concatenate([moments[: entry.start], cells, moments[entry.stop :]])
