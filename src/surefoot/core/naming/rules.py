"""Naming a rule in settings, as `random` or `file.py:function`, and finding it again."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from surefoot.core.config.mistakes import brief
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import absolute_name, find_named, name_of

RANDOM = "random"
_FORMS = "random, file.py:function, or a function of (observation, info)"
# An object, a lambda or a closure has no name under which it could be imported.
_objects: dict[str, Callable[..., Any]] = {}


def is_rule(value: object) -> bool:
    """Whether it is a function, or text in the form of a rule's name."""
    if isinstance(value, str):
        return value.lower() == RANDOM or re.fullmatch(r".+:[\w.<> ]+", value) is not None
    return callable(value)


def rule_name(rule: Any) -> str:
    """The name under which `find_rule` gives a rule back. It imports nothing."""
    if not is_rule(rule):
        raise ValueError(f"it must be {_FORMS}")
    if isinstance(rule, str):
        return RANDOM if rule.lower() == RANDOM else absolute_name(rule)
    if inspect.isfunction(rule) or inspect.isclass(rule):
        if "<" not in (name := name_of(rule)):
            return name
    else:
        name = f"{type(rule).__module__}:<{getattr(rule, '__name__', type(rule).__name__)} object>"
    numbered = (f"{name} {number}" if number > 1 else name for number in count(1))
    return next(own for own in numbered if _objects.setdefault(own, rule) is rule)


def unnumbered(name: str) -> str:
    """A rule's name, without what tells it from other lambdas or objects of this process."""
    return re.sub(r" \d+$", "", name) if "<" in name else name


def find_rule(rule: Any) -> Callable[..., Any] | None:
    """The function that a rule is, or names. None stands for random play."""
    if not is_rule(rule):
        raise InputError(f"{brief(rule)} is no rule. Give {_FORMS}.")
    if isinstance(rule, str) and rule.lower() == RANDOM:
        return None
    found = (_objects.get(rule) or find_named(rule, "rule")) if isinstance(rule, str) else rule
    if inspect.isclass(found) or not callable(found):
        raise InputError(f"The rule {brief(rule)} must be a function of (observation, info).")
    with suppress(ValueError):  # Compiled code has no signature.
        try:
            inspect.signature(found).bind("observation", "info")
        except TypeError as error:
            raise InputError(
                f"The rule {brief(rule)} must take (observation, info), even if it ignores the "
                f"info: {error}."
            ) from None
    return found
