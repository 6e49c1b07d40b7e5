"""What the manual shows stays, so each such name, argument, flag and setting is on a list.

A line leaves the list only with an upgrade step in the changelog.
`python -m tests.test_public_surface` adds the new ones to it.
"""

import dataclasses
import inspect
import re
from collections import ChainMap
from pathlib import Path

import typer

import surefoot as sf
from surefoot import kit
from surefoot.algorithms.registry import BUILT_IN, find_algorithm
from surefoot.cli.main import app
from surefoot.core.config.settings import Settings, section_type
from surefoot.settings.schema import RunSettings

ROOT = Path(__file__).parents[1]
LIST = Path(__file__).with_name("public_surface.txt")


def arguments(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name not in ("self", "cls"):
            is_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
            yield f"{name}({'' if is_keyword else f'{place}: '}{parameter.name})"


def members(name, cls, inherited):
    yield name
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{f.name}" for f in dataclasses.fields(cls) if f.name[0] != "_")
    bases = [base for base in cls.__mro__ if base.__module__.startswith("surefoot")]
    for member, value in list(ChainMap(*map(vars, bases if inherited else [cls])).items()):
        function = getattr(value, "__func__", value)
        if member == "__init__" and cls is sf.Agent:
            yield from arguments(name, function)
        elif member.startswith(("_", "model_")):
            continue
        elif inspect.isfunction(function):
            yield from arguments(f"{name}.{member}", function)
        else:
            yield f"{name}.{member}"


def python_names(inherited):
    for prefix, module in (("sf", sf), ("kit", kit)):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) and value.__module__.startswith("surefoot"):
                yield from members(f"{prefix}.{name}", value, inherited)
            elif inspect.isfunction(value):
                yield from arguments(f"{prefix}.{name}", value)
            else:
                yield f"{prefix}.{name}"


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            yield from (f"surefoot {name} {option}" for option in parameter.opts)


def settings(model, prefix):
    for name, field in model.model_fields.items():
        yield f"setting {prefix}{name}"
        section = section_type(field.annotation)
        if section not in (None, sf.Algorithm, kit.Schedule) and issubclass(section, Settings):
            yield from settings(section, f"{prefix}{name}.")


def offered(inherited=False):
    lines = {*python_names(inherited), *flags(), *settings(RunSettings, "")}
    lines.update(settings(kit.Schedule, "schedule: "))
    return lines.union(*(settings(find_algorithm(name), f"{name}: ") for name in BUILT_IN))


def shown(lines):
    """Without those that have a name which no page or example mentions."""
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")]
    pages = (file.read_text("utf-8") for file in files if file.name != "architecture.md")
    known = words(" ".join(pages))
    return {line for line in lines if words(line) <= known}


def words(text):
    """A flag's name counts as that of the argument in Python."""
    return set(re.findall(r"[a-z]\w*", f"{text} {text.replace('-', '_')}".lower()))


def listed():
    return set(LIST.read_text("utf-8").splitlines())


def test_all_that_was_public_still_is():
    assert listed() - offered(inherited=True) == set()


def test_all_that_the_manual_shows_is_listed():
    assert shown(offered()) - listed() == set()


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in sorted(listed() | shown(offered()))), "utf-8")
