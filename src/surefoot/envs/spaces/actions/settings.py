"""The `actions` section of a run's settings."""

from surefoot.core.config.settings import Real, Settings, setting


class ActionSettings(Settings):
    """What is known of the actions, beyond their space."""

    ordered: bool = setting(
        False, "The discrete choices are quantities, so that neighbouring options are alike."
    )
    total: Real | None = setting(
        None, "The entries of a Box action add up to this, each within its bounds."
    )
    joint_mask: bool | None = setting(
        None,
        "Whether masks have a flag for each combination of a MultiDiscrete's choices. Unset: "
        "whether the env's first `info` has a `joint_mask`.",
    )

    @property
    def in_force(self) -> dict[str, float]:
        """The settings that are neither unset nor false."""
        values = vars(self).items()
        return {key: value for key, value in values if value is not None and value is not False}
