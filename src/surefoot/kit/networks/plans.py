"""From a network's settings to its list of layers."""

from typing import Literal

from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.networks.layers.stack import HIDDEN, RECURRENT
from surefoot.kit.networks.settings import Layer, NetworkSettings
from surefoot.kit.networks.tables.finding import find_tables

# Filters, kernel and stride of each convolution, then the size of the dense layer that follows.
_CNNS = {
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al., 2015
    "small": (((8, 8, 4), (16, 4, 2)), 128),
    "coarse": (((16, 6, 6), (32, 4, 2)), 128),  # Its first windows do not overlap: the cheapest.
    "tiny": (((16, 3, 1), (32, 3, 2)), 128),  # Padded, so it fits any size.
}
_SMALLEST_FOR_NATURE = 36
_LARGEST_DEFAULT_MEMORY = 256


def with_defaults(
    network: NetworkSettings,
    spaces: Spaces,
    hidden: tuple[int, ...],
    activation: str,
) -> NetworkSettings:
    """`network` with its unset sizes and activation chosen from the observation space.

    `hidden` and `activation` are the algorithm's own choice for vectors.
    """
    cnn, observations = network.cnn, spaces.observation
    if network.custom:
        hidden = ()
    elif observations.images:
        if cnn == "auto":
            side = min(min(image.shape[1:]) for image in observations.images)
            cnn = "nature" if side >= _SMALLEST_FOR_NATURE else "tiny"
        _, dense_size = _CNNS[cnn]
        hidden, activation = (dense_size,), "relu"
    if network.has_attention and network.rows in (False, "auto"):
        network = network.model_copy(update={"rows": True})
    chosen = {
        "cnn": cnn,
        "rows": network.rows if find_tables(spaces, network) else False,
        "hidden": hidden if network.hidden is None else network.hidden,
        "activation": network.activation or activation,
    }
    return network.model_copy(update=chosen)


def plan_layers(network: NetworkSettings, reads_images: bool) -> list[Layer]:
    """Every layer of a torso, in order."""
    if network.layers is not None:
        layers = list(network.layers)
        is_recurrent = any(layer.type in RECURRENT for layer in layers)
        return layers if is_recurrent else [*layers, *_memory(network, layers)]
    layers = []
    if reads_images:
        padding: Literal["same", "valid"] = "same" if network.cnn == "tiny" else "valid"
        convolutions, _ = _CNNS[network.cnn]
        for size, kernel, stride in convolutions:
            layers.append(
                Layer(type="conv", size=size, kernel=kernel, stride=stride, padding=padding)
            )
    hidden = network.hidden or ()
    # Memory goes before the last of several dense layers, which then reads it.
    before_memory = max(len(hidden) - 1, 1)
    layers += _dense(network, hidden[:before_memory])
    return [*layers, *_memory(network, layers), *_dense(network, hidden[before_memory:])]


def has_memory(network: NetworkSettings) -> bool:
    """Whether a torso with these settings has a recurrent layer."""
    return any(layer.type in RECURRENT for layer in plan_layers(network, reads_images=False))


def _dense(network: NetworkSettings, sizes: tuple[int, ...]) -> list[Layer]:
    layers = []
    for size in sizes:
        if network.layer_norm:
            layers.append(Layer(type="dense", size=size, activation="none"))
            layers.append(Layer(type="layer_norm", activation=network.activation))
        else:
            layers.append(Layer(type="dense", size=size))
        if network.dropout:
            layers.append(Layer(type="dropout", rate=network.dropout))
    return layers


def _memory(network: NetworkSettings, earlier: list[Layer]) -> list[Layer]:
    if network.memory == "none":
        return []
    sizes = [layer.size for layer in earlier if layer.type in HIDDEN and layer.size]
    size = network.memory_size or min(sizes[-1] if sizes else 64, _LARGEST_DEFAULT_MEMORY)
    return [Layer(type=network.memory, size=size)]
