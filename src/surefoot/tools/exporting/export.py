"""Writing a policy as an ONNX model or a C file."""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from surefoot.core.config.merging import within
from surefoot.core.config.sources import Source, as_sources
from surefoot.core.display import Shown
from surefoot.core.errors import InputError, import_extra
from surefoot.envs.compatibility.reading import EnvReader
from surefoot.envs.making.atari import is_preprocessed
from surefoot.envs.making.names import env_family, is_users_code
from surefoot.envs.multi_agent.game import game_in
from surefoot.envs.settings import EnvSettings
from surefoot.envs.spaces.sizing import choose_max_rows
from surefoot.envs.spaces.wording import brief
from surefoot.learning.resizing.spaces import SpaceResizer
from surefoot.native.lowering.program import UnsupportedError
from surefoot.policy.policy import Policy, inside, takes_mask
from surefoot.policy.trained import Trained
from surefoot.runs.folder import PathLike
from surefoot.runs.output_files import write_file
from surefoot.settings.stored import revise_stored
from surefoot.tools.exporting.c_file import c_file
from surefoot.tools.exporting.step import MaskInput, TensorSpec
from surefoot.tools.exporting.wrappers import wrappers_of
from surefoot.tools.policies import given_policy
from surefoot.training.result import Run

logger = logging.getLogger("surefoot")
_FORMS = {".onnx": "ONNX", ".c": "C"}
_SIZING = ("env.id", "env.kwargs")
_CHANGEABLE = (
    "algorithm.name",
    "network.custom",
    "env.wrappers",
    "device",
    *_SIZING,
    "env.max_rows",
)


@dataclass(frozen=True, repr=False)
class Export(Shown):
    """A written model. Each input and output has a `name`, a `dtype` and a `shape`."""

    file: Path
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"file": str(self.file), "inputs": self.inputs, "outputs": self.outputs}

    def to_text(self) -> str:
        """The file, its inputs and its outputs, for a person."""
        lines = [f"Wrote {self.file} ({self.file.stat().st_size / 1000:,.0f} kB)."]
        for role, specs in (("Input", self.inputs), ("Output", self.outputs)):
            for spec in specs:
                line = f"{role} {spec['name']}: {spec['dtype']}"
                if spec["shape"]:
                    line += f" [{', '.join(map(str, spec['shape']))}]"
                if spec["optional"]:
                    line += ", optional"
                lines.append(line)
        return "\n".join(lines)


def export(
    policy: Policy | Run | PathLike,
    path: PathLike,
    *,
    best: bool = False,
    mask: bool | None = None,
    trust: bool = False,
    config: Source | Sequence[Source] | None = None,
) -> Export:
    """Write a policy to `path` as an ONNX model (.onnx) or as C99 (.c).

    Args:
        policy: A `Policy`, a `Run`, a run's folder, or a file that `surefoot.load` reads.
        best: Take a run's best evaluated policy, not its latest.
        mask: Whether the model takes an action mask. Default: as the env needs.
        trust: Whether your own algorithm or network, which a stored run names, may run.
        config: Settings that name those again instead. `{"wrappers": []}` leaves out the env's
            wrappers, for you to apply. `env.kwargs` or `env.max_rows` give other numbers of rows.
    """
    file = Path(path).expanduser()
    form = _FORMS.get(file.suffix.lower())
    if form is None or file.is_dir():
        raise InputError(f"Cannot export to {file}: give a file name that ends in .onnx or .c.")
    sources = as_sources(config)
    trained = inside(given_policy(policy, best, trust, sources))
    if sources:
        trained = _revised(trained, sources)
    wrappers, mask_input = wrappers_of(trained), _mask_input(trained, mask)
    try:
        if form == "C":
            content, inputs, outputs = c_file(trained, wrappers, mask_input, file.stem)
        else:
            # Unless this is set before it starts, onnxruntime sends telemetry to Microsoft.
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            for module in ("onnx", "onnxruntime"):
                import_extra(module, "onnx", "Export to ONNX")
            from surefoot.tools.exporting.onnx.file import onnx_file

            content, inputs, outputs = onnx_file(trained, wrappers, mask_input)
    except UnsupportedError as error:
        raise InputError(
            f"The policy cannot be exported, since its network uses the JAX operation {error}, "
            f"for which Surefoot has no {form} form. Build it from the operations listed in "
            "docs/models/export.md, or act with surefoot.load."
        ) from None
    write_file(file, content)
    _warn_of_preprocessing(trained.settings.env)
    batch = ["batch"] if form == "ONNX" else []
    return Export(file, _describe(inputs, batch), _describe(outputs, batch))


def _revised(trained: Trained, sources: Sequence[Source]) -> Trained:
    stored = trained.settings.to_data()
    settings, named = revise_stored(stored, sources, _CHANGEABLE, "in an export", trust=True)
    if settings.env.wrappers and settings.to_data()["env"]["wrappers"] != stored["env"]["wrappers"]:
        raise InputError("An export takes all of env.wrappers, or with wrappers=[] none.")
    if any(within(key, *_SIZING) for key in named):
        env_id = settings.env.id if "env.id" in named else None
        source = trained.env_source(env_id, settings.env.kwargs)
        with closing(source), closing(source.make()) as env:
            if game_in(env):
                raise InputError(
                    "An export cannot take its sizes from a PettingZoo env. Give these settings to "
                    "'surefoot train --load', and export that run's policy."
                )
            trained = replace(trained.for_env(env), env_spaces=source.own_spaces)
    if any(within(key, "env.max_rows") for key in named):
        spaces = trained.bound.spaces
        sizes = choose_max_rows(spaces.observation.space, spaces.action, settings.env.max_rows)
        trained = trained.for_spaces(SpaceResizer(spaces, settings.network).padded_to(sizes))
    return trained if settings.env.wrappers else trained.without_wrappers()


def _warn_of_preprocessing(env: EnvSettings) -> None:
    """The input's shape rules out a bare screen, but nothing shows the skipped frames."""
    if env.id and env_family(env.id) == "atari" and is_preprocessed(env.id, env):
        logger.warning(
            "The file takes Atari frames as policy.make_env() gives them: resized and stacked, "
            "with each action held for %d frames. Preprocess the game in the same way (env.atari).",
            env.atari.frame_skip,
        )


def _mask_input(trained: Trained, wanted: bool | None) -> MaskInput:
    spaces = trained.bound.spaces
    if wanted and not spaces.action.options:
        raise InputError(
            f"A mask needs discrete actions, not {brief(spaces.action.space)}. Drop --mask."
        )
    if wanted is None and takes_mask(spaces):
        wanted = trained.has_masks or _env_gives_masks(trained)
        if wanted is None:
            return "optional"
    return "required" if wanted else "none"


def _env_gives_masks(trained: Trained) -> bool | None:
    """Whether the env gives masks, or None if only running the user's code could tell."""
    env_id = trained.settings.env.id
    if env_id is None or is_users_code(env_id):
        return None
    if env_family(env_id):
        return False
    try:
        with closing(trained.env_source(None).make()) as env:
            _, mask = EnvReader(env).begin(0)
            return mask is not None
    except InputError:
        return None


def _describe(specs: Sequence[TensorSpec], batch: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "name": spec.name,
            "dtype": spec.dtype.name,
            "shape": [*batch, *spec.shape],
            "optional": spec.is_optional,
        }
        for spec in specs
    ]
