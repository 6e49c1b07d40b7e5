"""The `network` section of a run's settings: networks as data."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from surefoot.core.config.settings import (
    Count,
    CountOrZero,
    Fraction,
    JsonMapping,
    Positive,
    Real,
    Settings,
    setting,
)
from surefoot.core.naming.classes import find_class, name_of
from surefoot.kit.networks.custom import Network

Activation = Literal["tanh", "relu", "elu", "gelu", "silu", "leaky_relu", "sigmoid", "none"]
# For each type of layer: the fields that it needs, and those that it may have.
_LAYER_FIELDS = {
    "dense": ({"size"}, {"activation", "init_scale"}),
    "residual": (set(), {"size", "activation"}),
    "conv": ({"size", "kernel"}, {"stride", "padding", "activation", "init_scale"}),
    "max_pool": ({"kernel"}, {"stride"}),
    "avg_pool": ({"kernel"}, {"stride"}),
    "flatten": (set(), set[str]()),
    "layer_norm": (set(), {"activation"}),
    "dropout": ({"rate"}, set()),
    "lstm": ({"size"}, {"init_scale"}),
    "gru": ({"size"}, {"init_scale"}),
    "attention": (set(), {"size", "heads", "activation"}),
}


class Layer(Settings):
    """One entry of `network.layers`."""

    type: Literal[
        "dense",
        "residual",
        "conv",
        "max_pool",
        "avg_pool",
        "flatten",
        "layer_norm",
        "dropout",
        "lstm",
        "gru",
        "attention",
    ] = setting(..., "The kind of layer.")
    size: Count | None = setting(None, "Units, or a convolution's filters.")
    heads: Count | None = setting(None, "Attention's heads. Unset: one for each 16 units.")
    kernel: Count | None = setting(None, "The side of a convolution's or a pool's window.")
    stride: Count | None = setting(None, "The window's step. Unset: 1, or a pool's kernel.")
    padding: Literal["valid", "same"] | None = setting(None, "Unset: `valid`, no padding.")
    rate: Fraction | None = setting(None, "The share of units that dropout silences.")
    activation: Activation | None = setting(
        None, "Unset: `network.activation` in hidden layers, `relu` in `conv`, otherwise none."
    )
    init_scale: Positive | None = setting(None, "The gain of the orthogonal initial weights.")

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        needed, optional = _LAYER_FIELDS[self.type]
        given = {name for name, value in self if value is not None} - {"type"}
        if missing := needed - given:
            raise ValueError(f"a {self.type} layer needs {' and '.join(sorted(missing))}")
        if stray := given - needed - optional:
            raise ValueError(f"a {self.type} layer takes no {' or '.join(sorted(stray))}")
        if self.rate == 1:
            raise ValueError("a dropout rate must be below 1")
        return self

    @model_serializer
    def _without_unused_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}


def _network_class(value: object) -> type[Network]:
    name = name_of(value) if isinstance(value, type) else str(value)
    return find_class(name, Network, "network")


NetworkClass = Annotated[
    type[Network],
    PlainValidator(_network_class),
    PlainSerializer(name_of),
    WithJsonSchema({"type": "string"}),
]
Sizes = Annotated[
    tuple[Count, ...], BeforeValidator(lambda sizes: [sizes] if type(sizes) is int else sizes)
]
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names or ()),
]
MemoryKind = Annotated[Literal["none", "lstm", "gru"], BeforeValidator(lambda kind: kind or "none")]


class CriticSettings(Settings):
    """A critic's or baseline's own network. What is unset here follows the actor's."""

    hidden: Sizes | None = setting(None, "Sizes of the dense layers.")
    activation: Activation | None = setting(None, "Their activation.")
    memory: MemoryKind | None = setting(None, "The recurrent layer.")
    dropout: Fraction | None = setting(None, "The dropout rate.")
    layer_norm: bool | None = setting(None, "Normalise each dense layer.")
    layers: tuple[Layer, ...] | None = setting(None, "Every layer, in place of `hidden`.")
    privileged: Names | None = setting(
        None, "Keys of a Dict observation that the critic alone reads. Acting does without them."
    )


class NetworkSettings(Settings):
    """The networks of the actor, the critic or the Q-function."""

    hidden: Sizes | None = setting(
        None, "Sizes of the dense layers. Unset: from the algorithm and the observations."
    )
    activation: Activation | None = setting(
        None, "Their activation. Unset: `relu` on images and off-policy, otherwise `tanh`."
    )
    cnn: Literal["auto", "nature", "small", "coarse", "tiny"] = setting(
        "auto", "The convolutions that read images. `auto`: `nature`, or `tiny` under 36 pixels."
    )
    frame_differences: bool = setting(
        False, "Show the convolutions what changed between stacked frames, and the newest one."
    )
    rows: bool | str | tuple[str, ...] = setting(
        False,
        "Read Boxes of shape (rows, columns) as tables of like things: `true` for all, their keys "
        "in a Dict, or `auto` for those that the action's shape follows.",
    )
    row_size: Count = setting(32, "With `rows`: the size of the layers that read each row.")
    simple_rows: bool = setting(
        False,
        "With `rows`: read one table, with no padding, whose rows give only one choice or a choice "
        "each, and no part of a value.",
    )
    flat_rows: bool | None = setting(
        None,
        "With `rows`: read a table flat as well, so that its order counts. Unset: where it may "
        "be a board or a window of past steps, or the action might name a row.",
    )
    memory: MemoryKind = setting("none", "A recurrent layer, cleared at each episode's start.")
    memory_size: Count | None = setting(None, "Its units. Unset: as the layer before, up to 256.")
    sequence_length: Count = setting(16, "With memory: the steps that a gradient reaches back.")
    burn_in: CountOrZero = setting(4, "With memory and replay: steps that only refresh the memory.")
    dropout: Fraction = setting(0.0, "The dropout rate after each dense layer; off in evaluation.")
    layer_norm: bool = setting(False, "Normalise each dense layer before its activation.")
    precision: Literal["float32", "bfloat16"] = setting(
        "float32",
        "Of the factors in matrix products. Weights, sums and the optimiser stay float32.",
    )
    layers: tuple[Layer, ...] | None = setting(None, "Every layer, in place of `cnn` and `hidden`.")
    custom: NetworkClass | None = setting(
        None, "Your own `sf.Network`, as `module:Class` or `file.py:Class`. It comes first."
    )
    kwargs: JsonMapping = setting({}, "Arguments for the `custom` network.")
    shared: bool | None = setting(
        None, "One torso for actor and critic. Unset: on images, where the algorithm allows it."
    )
    critic: CriticSettings | None = setting(None, "A critic's or baseline's own network.")
    log_std: Literal["free", "state"] = setting(
        "free", "A Gaussian's log standard deviation: a free parameter, or state-dependent."
    )
    log_std_init: Real = setting(0.0, "Its starting value, with the action's bounds at ±1.")
    mean_init: Real = setting(0.0, "Where amounts and ordered choices start, on the same scale.")
    freeze: Names = setting(
        (),
        "Patterns of names in `policy.weights`, such as `*.torso`, that training leaves unchanged.",
    )

    @model_validator(mode="before")
    @classmethod
    def _read_named_layers(cls, values: Any) -> Any:
        """`layers: nature` is another way to say `cnn: nature`."""
        if isinstance(values, dict) and isinstance(values.get("layers"), str):
            return values | {"cnn": values["layers"], "layers": None}
        return values

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.shared and self.critic:
            raise ValueError("a shared network cannot have its own 'critic' settings")
        if self.sequence_length < 2:
            raise ValueError("'sequence_length' must be at least 2")
        if self.custom and self.rows not in (False, "auto"):
            raise ValueError("a 'custom' network reads the observation itself, so remove 'rows'")
        if self.custom and self.has_attention:
            raise ValueError("a 'custom' network gives no rows to attend to, so remove 'attention'")
        if self.kwargs and not self.custom:
            raise ValueError("'kwargs' are for a 'custom' network, and none is named")
        if 1 in (self.dropout, self.critic and self.critic.dropout):
            raise ValueError("a dropout rate must be below 1")
        return self

    def for_critic(self) -> "NetworkSettings":
        """These settings with the critic's own laid over them."""
        own = {name: value for name, value in self.critic or () if value is not None}
        own.pop("privileged", None)
        if "hidden" in own:
            own.setdefault("layers", None)
        return self.model_copy(update=own)

    @property
    def privileged(self) -> tuple[str, ...]:
        """The keys of the observation that the critic alone reads."""
        return (self.critic.privileged or ()) if self.critic else ()

    @property
    def has_attention(self) -> bool:
        """Whether the actor's or the critic's rows attend to one another."""
        layers = (*(self.layers or ()), *(self.for_critic().layers or ()))
        return any(layer.type == "attention" for layer in layers)

    @property
    def has_dropout(self) -> bool:
        """Whether the actor or the critic drops units."""
        return any(
            part.dropout or any(layer.rate for layer in part.layers or ())
            for part in (self, self.for_critic())
        )
