"""Writes the manual's two reference pages from the code. `make docs` runs it."""

import ast
import inspect
import json
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path

from pydantic.fields import FieldInfo

from surefoot import kit
from surefoot.algorithms.registry import BUILT_IN, find_algorithm
from surefoot.core.config.settings import Settings, section_type
from surefoot.kit.networks.settings import Layer
from surefoot.settings.reference import summary
from surefoot.settings.schema import RunSettings

SHARED_SETTINGS = {
    kit.Algorithm: "Every algorithm",
    kit.NeuralAlgorithm: "Every algorithm with a network",
}

# Each name of the kit goes under the first heading that has the start of its module's name.
KIT_HEADINGS = {
    "Algorithms": ("surefoot.kit.algorithm", "surefoot.kit.neural"),
    "Settings and schedules": ("surefoot.core",),
    "Experience": ("surefoot.kit.experience", "surefoot.kit.batch"),
    "Observations and actions": ("surefoot.envs",),
    "Networks": ("surefoot.kit.networks",),
    "Maths": ("surefoot.kit.maths",),
    "Steps of training and exploring": ("surefoot.kit",),
}

# Whatever the manual shows must stay for good. These serve only Surefoot's own loops.
KIT_INTERNALS = {
    "ActionCritics": {"members", "options"},
    "Algorithm": {"__init__", "has_network"},
    "Batch": {"is_whole"},
    "Dataset": {"SHORTFALL", "LOT", "ENDS_ON_TIME"},
    "Dynamics": {"changes", "payoffs", "crowding", "symbols", "options"},
    "Imagination": {"values", "targets", "level"},
    "QCritics": {"members"},
    "QNetwork": {"is_joint", "ordered", "has_vectors"},
    "Replay": {"updates_at", "syncs_at", "next_due"},
    "Schedule": {"spans_run"},
    "Seen": {"dropout_seed", "is_window", "present"},
    "Spaces": {
        "__init__",
        "blank_seen",
        "read_mask",
        "check_serves",
        "describe",
        "from_data",
        "with_spaces",
    },
    "Torso": {"encoder", "privileged", "privileged_inputs", "read", "sizes", "proposal"},
}
_REMARKS = {"abstractmethod": " (abstract)", "classmethod": " (a class method)"}


def settings_page() -> Iterator[str]:
    """The blocks of the page that lists every setting."""
    yield "# Settings reference"
    yield (
        "Generated from the code by `make docs`. [Settings](training/settings.md) says how to give "
        "them, and how a preset changes these defaults."
    )
    yield from _sections("Top level", RunSettings, "")
    for title, model in (("A schedule", kit.Schedule), ("A layer", Layer)):
        yield from (f"## {title}", summary(model), _table(_rows(model)))
    shared: list[str] = []
    for base, title in SHARED_SETTINGS.items():
        rows = [row for row in _rows(base) if row not in shared]
        yield from (f"## {title}", "An algorithm's own table shows any that it changes.")
        yield _table(rows)
        shared += rows
    for name in BUILT_IN:
        algorithm = find_algorithm(name)
        about = summary(algorithm)
        if algorithm.defaults:
            about += f" Other defaults: `{json.dumps(algorithm.defaults)}`."
        yield from (f"## {name}", about)
        yield _table([row for row in _rows(algorithm) if row not in shared])


def _sections(title: str, model: type[Settings], prefix: str) -> Iterator[str]:
    yield from (f"## {title}", summary(model), _table(_rows(model)))
    for name, field in model.model_fields.items():
        if (section := section_type(field.annotation)) not in (None, Layer, kit.Algorithm):
            yield from _sections(f"`{prefix}{name}`", section, f"{prefix}{name}.")


def _table(rows: list[str]) -> str:
    return "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])


def _rows(model: type[Settings]) -> list[str]:
    return [
        f"| `{name}` | {_default(field)} | {_meaning(field)} |"
        for name, field in model.model_fields.items()
    ]


def _default(field: FieldInfo) -> str:
    is_section = isinstance(field.default, Settings) and type(field.default) is not kit.Schedule
    if field.is_required() or is_section:
        return ""
    return f"`{json.dumps(field.default, default=kit.Schedule.to_data)}`"


def _meaning(field: FieldInfo) -> str:
    choices = getattr(field.annotation, "__args__", ())
    if len(choices) > 1 and all(isinstance(choice, str) for choice in choices):
        return f"{field.description} One of `{'`, `'.join(choices)}`."
    return str(field.description)


def kit_page() -> Iterator[str]:
    """The blocks of the page that describes each name in `surefoot.kit`."""
    yield "# Reference for `surefoot.kit`"
    yield (
        "Generated from the code by `make docs`. These are the parts that algorithms are made of: "
        "[Writing your own algorithm](models/extending.md) shows how they fit together, and the "
        "[glossary](glossary.md#in-an-algorithms-code) explains their words."
    )
    yield (
        "In a shape, `T` counts time steps and `B` counts envs or sampled sequences. The functions "
        "for returns and advantages take `batch.discount(gamma)` as `discount`, `batch.ended` as "
        "`ended`, and the value of `batch.next_seen` as `next_value`. Among the types, `PyTree` is "
        "any tree of arrays, and `OptionalArray` is an array or None."
    )
    modules = {
        name.name: statement.module
        for statement in ast.parse(inspect.getsource(kit)).body
        if isinstance(statement, ast.ImportFrom)
        for name in statement.names
    }

    def heading(name: str) -> str:
        return next(key for key, starts in KIT_HEADINGS.items() if modules[name].startswith(starts))

    for title in KIT_HEADINGS:
        yield f"## {title}"
        for name in kit.__all__:
            if heading(name) == title:
                yield from _entry(name, inspect.getsource(import_module(modules[name])))


def _entry(name: str, source: str) -> Iterator[str]:
    declaration, docstring = _declarations(ast.parse(source))[name]
    yield f"### `{name}`"
    if isinstance(declaration, ast.FunctionDef):
        lines = source.splitlines()[declaration.lineno - 1 : declaration.body[0].lineno - 1]
        yield "```python\n" + "\n".join(lines).removesuffix(":") + "\n```"
    yield docstring
    if isinstance(declaration, ast.ClassDef):
        for base in map(ast.unparse, declaration.bases):
            if base in kit.__all__:
                yield f"It extends [`{base}`](#{base.lower()})."
        yield "\n".join(_members(declaration))


def _declarations(scope: ast.Module | ast.ClassDef) -> dict[str, tuple[ast.stmt, str]]:
    """Each class, function and variable in `scope`, with its docstring."""
    found = {}
    for statement, following in pairwise([*scope.body, None]):
        match statement:
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                found[name] = statement, ast.get_docstring(statement) or ""
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                text = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
                found[name] = statement, inspect.cleandoc(text)
    return found


def _members(owner: ast.ClassDef) -> Iterator[str]:
    """A bullet for each public member. One that only overrides its base's is left out."""
    cls = getattr(kit, owner.name)
    settings = getattr(cls, "model_fields", {})
    for name, (member, docstring) in _declarations(owner).items():
        is_private = name.startswith("_") and name not in ("__init__", "__call__")
        is_override = name != "__init__" and any(name in dir(base) for base in cls.__bases__)
        if is_private or name in KIT_INTERNALS.get(owner.name, ()):
            continue
        if name in settings:
            field = settings[name]
            yield f"- `{name}` (a setting, {_default(field)} by default) {_meaning(field)}"
        elif docstring or not is_override:
            yield f"- {_signature(member)} {' '.join(docstring.split())}".rstrip()


def _signature(member: ast.stmt) -> str:
    """A field with its type and default, or a method with its arguments' names and its result."""
    if not isinstance(member, ast.FunctionDef):
        return f"`{ast.unparse(member).partition(' = eqx.field')[0]}`"
    decorators = {ast.unparse(decorator) for decorator in member.decorator_list}
    result = ast.unparse(member.returns).strip("'")
    if "property" in decorators:
        return f"`{member.name}: {result}`"
    for argument in ast.walk(member.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    del member.args.args[0]
    call = f"{member.name}({ast.unparse(member.args)})"
    code = f"`{call}`" if result == "None" else f"`{call} -> {result}`"
    for decorator, remark in _REMARKS.items():
        if decorator in decorators:
            code += remark
    return code


def pages() -> dict[Path, str]:
    """Each generated file, with its text."""
    blocks = {"settings-reference.md": settings_page(), "kit-reference.md": kit_page()}
    return {
        Path(__file__).resolve().with_name(name): "\n\n".join(filter(None, page)) + "\n"
        for name, page in blocks.items()
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")
