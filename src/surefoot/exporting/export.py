"""Writing a policy as an ONNX file, after checking that the file acts as the policy does."""

import copy
import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.envs.edge.reading import EnvReader
from surefoot.envs.source import env_family, is_users_code
from surefoot.errors import InputError, SurefootError, import_extra
from surefoot.policies.policy import Policy, inside, load
from surefoot.runs.atomic import replacing
from surefoot.runs.folder import PathLike
from surefoot.settings.resolving import Source
from surefoot.settings.stored import named_code, revise_stored
from surefoot.spaces.nesting import assemble, leaves, pick
from surefoot.spaces.observations import MASK_KEY
from surefoot.spaces.wording import brief

_TRIAL_OBSERVATIONS = 16
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Export:
    """A written model. Each input and output has a `name`, a `dtype` and a `shape`."""

    file: Path
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"file": str(self.file), "inputs": self.inputs, "outputs": self.outputs}

    def to_text(self) -> str:
        """The same for a person."""
        lines = [f"Wrote {self.file} ({self.file.stat().st_size / 1000:,.0f} kB)."]
        for role, ports in (("Input", self.inputs), ("Output", self.outputs)):
            for port in ports:
                shape, remark = ", ".join(map(str, port["shape"])), ", optional" * port["optional"]
                lines.append(f"{role} {port['name']}: {port['dtype']} [{shape}]{remark}")
        return "\n".join(lines)


def export_stored(
    path: PathLike,
    out: PathLike,
    sources: Sequence[Source] = (),
    *,
    best: bool = False,
    trust: bool = False,
    mask: bool | None = None,
) -> Export:
    """Export a run's policy. `sources` may name the user's own algorithm or network again."""
    algorithm, network = named_code(sources)
    policy = load(path, best=best, trust=trust, algorithm=algorithm, network=network)
    revise_stored(
        policy.config, sources, ("algorithm.name", "network.custom"), "in an export", trust=True
    )
    return export_policy(policy, out, mask=mask)


def export_policy(policy: Policy, out: PathLike, *, mask: bool | None = None) -> Export:
    """Write the greedy policy to `out`. `mask` is whether it takes one; None follows the env."""
    onnx = import_extra("onnx", "onnx", "Export")
    runtime = import_extra("onnxruntime", "onnx", "Export")
    from surefoot.exporting.onnx.model import policy_model

    file = Path(out)
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise InputError(f"Cannot export to {file}: give a file name that ends in .onnx.")
    model = policy_model(inside(policy).bound, inside(policy).weights, _mask_input(policy, mask))
    facts = {"settings": policy.config, "spaces": inside(policy).bound.spaces.to_data()}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    onnx.checker.check_model(model)
    has_default = {tensor.name for tensor in model.graph.initializer}
    inputs, outputs = (
        [_describe(onnx, port) | {"optional": port.name in has_default} for port in ports]
        for ports in (model.graph.input, model.graph.output)
    )
    content = model.SerializeToString()
    _check_agreement(policy, _open_session(runtime, content), inputs)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder of {file}: {error.strerror}.") from None
    with replacing(file) as temporary:
        temporary.write_bytes(content)
    return Export(file, inputs, outputs)


def _mask_input(policy: Policy, wanted: bool | None) -> Any:
    spaces = inside(policy).bound.spaces
    if wanted and not spaces.action.options:
        raise InputError(
            f"A mask needs discrete actions, not {brief(policy.action_space)}. Drop --mask."
        )
    if wanted is None and spaces.action.options and not spaces.observation.holds_mask:
        wanted = _env_gives_masks(policy)
        if wanted is None:
            return "optional"
    return "required" if wanted else "none"


def _env_gives_masks(policy: Policy) -> bool | None:
    """None if only the user's own code could tell, which an export has no business running."""
    env_id = inside(policy).settings.env.id
    if env_id is None or is_users_code(env_id):
        return None
    if env_family(env_id):
        return False
    try:
        with closing(policy.make_env()) as env:
            _, mask = EnvReader(env).begin(0)
            return mask is not None
    except InputError:
        return None


def _describe(onnx: Any, port: Any) -> dict[str, Any]:
    tensor = port.type.tensor_type
    return {
        "name": port.name,
        "dtype": str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)),
        "shape": [size.dim_param or size.dim_value for size in tensor.shape.dim],
    }


def _open_session(runtime: Any, content: bytes) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    try:
        return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # The runtime's errors share no narrower base.
        raise InputError(
            f"onnxruntime cannot run this policy: {error} If the network is your own, compute "
            "in float32 and int32."
        ) from None


def _check_agreement(policy: Policy, session: Any, inputs: list[dict[str, Any]]) -> None:
    from surefoot.exporting.onnx.model import MASK, MEMORY, action_names, observation_names

    names = observation_names(policy.observation_space, policy.action_space)
    observations = _random_observations(policy)
    columns = {name: [pick(row, path) for row in observations] for path, name in names.items()}
    feed = {}
    for port in inputs:
        name, shape = port["name"], (len(observations), *port["shape"][1:])
        filler = np.full(shape, name == MASK) if name in (MASK, MEMORY) else None
        feed[name] = np.asarray(columns.get(name, filler), port["dtype"])
    outputs = action_names(policy.action_space)
    results = dict(zip(outputs, session.run(list(outputs.values()), feed), strict=True))
    own = Policy(inside(policy))
    n_different = 0
    for row, observation in enumerate(observations):
        own.reset()
        action = own.act(observation)
        n_different += not all(
            _is_close(values[row], pick(action, path)) for path, values in results.items()
        )
    if n_different > 1:  # Rounding may tip one near tie the other way.
        raise SurefootError(
            f"The ONNX model and the policy act differently on {n_different} of "
            f"{len(observations)} trial observations, so nothing was written. If the network is "
            "your own, look for steps that magnify rounding errors."
        )


def _is_close(found: Any, expected: Any) -> bool:
    expected = np.asarray(expected, float)
    # An action with wide bounds is a network's output multiplied up, and its rounding with it.
    return bool(np.all(np.abs(found - expected) <= _TOLERANCE * (1 + np.abs(expected))))


def _random_observations(policy: Policy) -> list[Any]:
    space, holds_mask = policy.observation_space, inside(policy).bound.spaces.observation.holds_mask
    parts = {path: copy.deepcopy(leaf) for path, leaf in leaves(space, "observation")}
    for seed, leaf in enumerate(parts.values()):
        leaf.seed(seed)

    def draw(path: Any, leaf: Any) -> Any:
        if holds_mask and path[0] == MASK_KEY:
            return np.ones(leaf.shape, leaf.dtype)
        # Some envs write "unbounded" as the largest float.
        return leaf.sample().clip(-255, 255) if leaf.dtype.kind == "f" else leaf.sample()

    return [
        assemble(space, {path: draw(path, leaf) for path, leaf in parts.items()})
        for _ in range(_TRIAL_OBSERVATIONS)
    ]
