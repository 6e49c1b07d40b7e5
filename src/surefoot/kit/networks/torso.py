"""The part of every network that turns what is seen into features."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.config.merging import within
from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Memory, Seen
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.maths.arrays import PyTree
from surefoot.kit.maths.keys import split_for_init
from surefoot.kit.networks.encoder import CustomEncoder, Encoder, Plan, dense_inputs, n_dense_inputs
from surefoot.kit.networks.layers.stack import HIDDEN, RECURRENT, SPATIAL, Stack
from surefoot.kit.networks.plans import plan_layers
from surefoot.kit.networks.proposals import ProposalReader
from surefoot.kit.networks.settings import Layer, NetworkSettings
from surefoot.kit.networks.tables.heads import Features, FeatureSizes
from surefoot.kit.networks.tables.table import entry_name


class Torso(eqx.Module):
    """The body of a network, from what is seen to features: an encoder, then its other layers."""

    encoder: Encoder | CustomEncoder
    """Turns an observation into one vector, `[T, B, encoder.size]`."""
    stack: Stack
    """The dense and recurrent layers that follow."""
    privileged: tuple[Entry, ...] = eqx.field(static=True)
    """The entries that a critic reads beside the encoder's vector. Any other torso has none."""
    proposal: ProposalReader | None = eqx.field(static=True)
    """With `improve`, what reads the rule's action for it."""

    def __init__(
        self,
        spaces: Spaces,
        network: NetworkSettings,
        name: str,
        key: Array,
        layers: Sequence[Layer] | None = None,
        *,
        is_critic: bool = False,
    ) -> None:
        """`name` tells its memory from other torsos'. `layers` replaces those of `network`.

        Only a critic's torso reads privileged entries, such as a central critic's global state.
        """
        codec = spaces.observation
        self.privileged = tuple(codec.privileged) if is_critic else ()
        reads_images = bool(codec.images) and not network.custom
        plan = list(enumerate(plan_layers(network, reads_images) if layers is None else layers))
        images_end = _end_of_convolutions(plan) if reads_images else 0
        split = max(images_end, _end_of_attention(plan))
        encoder_key, stack_key = split_for_init(key)
        if network.custom:
            self.encoder = CustomEncoder(codec, network, encoder_key)
        else:
            plans = plan[:images_end], plan[images_end:split]
            self.encoder = Encoder(spaces, *plans, name, encoder_key, network)
        activation = network.activation or "tanh"
        self.proposal = ProposalReader.of(spaces, network)
        inputs = self.privileged_inputs.stop + (self.proposal.n_inputs(0) if self.proposal else 0)
        self.stack = Stack(plan[split:], (inputs,), activation, name, stack_key, network.precision)

    @property
    def size(self) -> int:
        """The number of features."""
        return self.stack.size

    @property
    def sizes(self) -> FeatureSizes:
        """The widths of what `read` gives."""
        return FeatureSizes(self.size, self.encoder.row_sizes, self.encoder.tables)

    @property
    def privileged_inputs(self) -> slice:
        """Which inputs of the first layer after the encoder are the privileged entries."""
        return slice(self.encoder.size, self.encoder.size + n_dense_inputs(self.privileged))

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Array, Memory]:
        """Features `[T, B, size]`, and its memory after each step."""
        features, memories = self.read(seen, memory)
        return features.vector, memories

    def read(self, seen: Seen, memory: Memory) -> tuple[Features, Memory]:
        """The same, with the features of each table's rows beside them, as a head takes them."""
        encoded = self.encoder(seen)
        inputs = [encoded.vector, *dense_inputs(self.privileged, seen.observation)]
        if self.proposal:
            inputs += self.proposal.inputs(seen, 0)
        vector, memories = self.stack(jnp.concatenate(inputs, axis=-1), seen, memory)
        return Features(vector, encoded.rows, seen), memories


def torsos_of(model: PyTree) -> list[Torso]:
    """Every torso within a model, in the order of its fields."""
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Torso))
    return [node for node in nodes if isinstance(node, Torso)]


def check_privileged(spaces: Spaces, model: PyTree, algorithm: str) -> None:
    """Refuse privileged keys that are absent, leak, leave nothing, or that no critic reads."""
    codec = spaces.observation
    for key in spaces.privileged:
        if not any(within(entry_name(entry), key) for entry in codec.privileged):
            raise InputError(
                f"network.critic.privileged takes keys of a Dict observation, and {key!r:.80} is "
                f"none that a network reads in {codec}. Correct it, or set it to []."
            )
        earlier = f"previous_observation.{key}"
        if any(within(entry_name(entry), earlier) for entry in codec.for_actors):
            raise InputError(
                f"The wrapper 'previous' would show the actor the privileged key {key!r:.80}, one "
                f"step late. Add {earlier!r:.120} to network.critic.privileged."
            )
    if not codec.for_actors:
        raise InputError(
            "network.critic.privileged leaves the actor nothing to see. Keep a key out."
        )
    if codec.privileged and not any(torso.privileged for torso in torsos_of(model)):
        setting = "network.critic.privileged" if spaces.privileged else "agents.central_critic"
        raise InputError(
            f"{setting} needs a critic apart from the network that acts, and {algorithm} has none "
            "with these settings. Remove it, or use ppo or sac without network.shared."
        )


def _end_of_convolutions(plan: Plan) -> int:
    """Images are flattened after the last convolution or pool that comes before any vector."""
    end = 0
    for index, layer in plan:
        if layer.type in (*HIDDEN, *RECURRENT, "flatten", "attention"):
            break
        if layer.type in SPATIAL:
            end = index + 1
    return end


def _end_of_attention(plan: Plan) -> int:
    """Tables are pooled after the last attention. Until then, each layer reads every row."""
    end = max((index + 1 for index, layer in plan if layer.type == "attention"), default=0)
    if any(layer.type in RECURRENT for _, layer in plan[:end]):
        raise InputError("Rows have no memory, so put the recurrent layer after all attention.")
    return end
