"""What `explain` found, as data and in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.core.display import Shown
from surefoot.core.errors import one_line
from surefoot.core.statistics import Gap
from surefoot.policy.evaluation.results import Evaluation, episodes_in_words, standings_of
from surefoot.policy.evaluation.verdicts import measures_in_words, verdicts
from surefoot.tools.explaining.effects import Importance

_LITTLE, _MOST = 0.5, 0.8
_MISSES = "The policy does something that this rule misses, so do not rely on the rule."
_KINDS = {"formula": "a formula", "tree": "a small tree", "score": "a score for each choice"}


@dataclass(frozen=True)
class ShortRule:
    """A rule's file, and its episodes, with the policy's as their baseline."""

    file: Path
    kind: str
    text: str
    played: Evaluation


@dataclass(frozen=True)
class Measurements:
    """All that was measured but the responses."""

    played: Evaluation  # The policy's episodes, beside any baseline's.
    gain: Gap  # The policy's, over the `yardstick`.
    yardstick: str
    importance: list[Importance]
    rule: ShortRule | None
    notes: list[str]

    def verdict(self) -> list[str]:
        """How the policy does."""
        played = self.played
        figures = ", ".join([f"mean reward {played.mean:.6g}", *measures_in_words(played, 4)])
        return [*verdicts(played), f"The policy, over {episodes_in_words(played)}: {figures}."]

    def rule_in_words(self) -> Iterator[str]:
        """What the short rule earns, and how far it can be trusted."""
        if not (self.rule and (gap := self.rule.played.baseline)):
            return
        played, n_lines = self.rule.played, self.rule.text.count("\n")
        yield (
            f"The short rule is {_KINDS[self.rule.kind]}, in {n_lines} lines. On "
            f"{episodes_in_words(played, 'fresh episodes')} it earns {played.mean:.6g}, and the "
            f"policy {gap.mean:.6g}: a difference of {gap.difference:+.4g} (95% interval "
            f"{gap.low:+.4g} to {gap.high:+.4g})."
        )
        if not self.gain.interval[0] > 0:
            yield f"The policy has no clear gain over {self.yardstick} for the rule to keep."
            if gap.high < 0:
                yield f"The rule is clearly behind the policy. {_MISSES}"
        elif (kept := 1 + gap.difference / self.gain.mean) < _LITTLE:
            share = f"little ({kept:.0%})" if kept > 0 else "none"
            yield f"It keeps {share} of the policy's gain over {self.yardstick}. {_MISSES}"
        else:
            only = "only " if kept < _MOST else ""
            yield f"It keeps {only}{kept:.0%} of the policy's gain over {self.yardstick}."
        for standing in standings_of(played):
            yield f"The short rule's {standing}."


def drop_in_words(own: Importance) -> tuple[str, str]:
    """The reward lost, and its interval."""
    low, high = own.drop.interval
    return _figure(own.drop.mean), f"{_figure(low)} to {_figure(high)}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True, repr=False)
class Explanation(Shown):
    """What a policy does. `page` is the HTML file that shows it all."""

    page: Path
    _measurements: Measurements

    @property
    def importance(self) -> list[dict[str, Any]]:
        """Each input's `name`, and the `drop` in reward when it is scrambled. Largest first."""
        return [{"name": own.name, "drop": own.drop.mean} for own in self._measurements.importance]

    @property
    def rule(self) -> dict[str, Any] | None:
        """The short rule's `file` and `kind`, its `mean` reward, and the `policy_mean`."""
        if not ((rule := self._measurements.rule) and (theirs := rule.played.baseline)):
            return None
        means = {"mean": rule.played.mean, "policy_mean": theirs.mean}
        return {"file": str(rule.file), "kind": rule.kind, **means}

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"importance": self.importance, "rule": self.rule}

    def to_text(self) -> str:
        """The explanation for a person."""
        found = self._measurements
        lines = [*found.verdict(), "", "Reward lost when an input is scrambled (95% interval):"]
        for own in found.importance:
            drop, interval = drop_in_words(own)
            lines.append(f"  {one_line(own.name)}: {drop} ({interval})")
        lines += ["", *map(one_line, found.notes), *found.rule_in_words()]
        if found.rule:
            lines += ["", found.rule.text, f"Wrote {found.rule.file}"]
        return "\n".join([*lines, f"Wrote {self.page}"])
