"""Finding and reading the file that holds a policy: its own, or a checkpoint."""

from pathlib import Path
from typing import Any

from surefoot.core.errors import InputError
from surefoot.runs.folder import PathLike, RunFolder
from surefoot.runs.tensor_file import kind_of, read_outline, read_tree


def policy_file(path: PathLike, best: bool = False) -> Path:
    """The file that `path` means: itself, or one in a run's folder.

    A run that improves a rule always means its best policy, since the latest may be behind that.
    """
    folder = RunFolder(path)
    if not folder.root.is_dir():
        if best and folder.root.is_file() and folder.root.name != folder.best_file.name:
            raise InputError(f"{path} is one policy's file. To choose the best, give the run.")
        return folder.root if folder.is_copy else folder.path
    if not best and folder.best_file.is_file() and folder.policy_file.is_file():
        best = bool(read_outline(folder.policy_file, "policy")["settings"]["improve"])
    file = folder.best_file if best else folder.policy_file
    if not file.is_file():
        RunFolder.existing(path)
        reason = "it has not been evaluated (see eval.every)" if best else "it has not saved one"
        raise InputError(f"The run in {path} has no {file.name}: {reason}.")
    return file


def teacher_file(name: str) -> Path:
    """The file of the policy that `data` names. A run's latest stands for the run itself."""
    run = RunFolder(Path(name).parent)
    return policy_file(run.root if run.holds_run and run.policy_file == Path(name) else name)


def read_policy(file: Path) -> dict[str, Any]:
    """The tree that `Policy.save` writes, from a policy's file or from a checkpoint."""
    if kind_of(file, "policy", "checkpoint") == "policy":
        return read_tree(file, "policy")
    tree = read_tree(file, "checkpoint")
    if teams := tree.get("teams"):  # As in a policy's file, the first also stands at the top.
        return next(iter(teams.values())) | {"settings": tree["settings"], "teams": teams}
    # Format 1 kept a checkpoint's settings only in config.json, which no migration can see.
    settings = tree["settings"] or RunFolder.existing(file.absolute().parents[1]).read_config()
    facts = {key: tree[key] for key in ("spaces", "env_spaces", "acts_as")}
    facts |= {key: tree["history"][key] for key in ("has_masks", "info_keys")}
    facts["steps"] = tree["history"]["step"]
    return facts | {"settings": settings, "weights": _weights(tree["loop"])}


def _weights(loop: dict[str, Any]) -> dict[str, Any]:
    if "table" in loop:
        return {"policy.table": loop["table"]}
    return {
        name.removeprefix("algorithm."): array
        for name, array in loop["state"].items()
        if name.startswith(("algorithm.policy.", "normaliser."))
    }
