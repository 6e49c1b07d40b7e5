"""An explanation as one HTML page. The user's names are in its text, and in no picture."""

from collections.abc import Iterator, Sequence

from surefoot.policy.evaluation.worst import replay_command, worst_episodes
from surefoot.settings.schema import RunSettings
from surefoot.tools.analysis.markup import Markup, data_url, note, page, section, table, tag
from surefoot.tools.analysis.plots import Plot
from surefoot.tools.explaining.effects import Importance, Response
from surefoot.tools.explaining.result import Measurements, drop_in_words
from surefoot.tools.exporting.origin import origin_of

_N_WORST = 5
_READING_A_RULE = (
    ", which needs only NumPy. In it, np.interp(x, [0, 10], [5, 7]) would be a line that runs from "
    "5 where x is 0 to 7 where x is 10, and is flat beyond."
)
_IMPORTANCE = (
    "The policy played the same episodes again, each time with one input replaced by its values "
    "from other moments. The more reward that cost, the more the policy relies on that input."
)
_RESPONSES = (
    "In situations that the policy meets, one input was set to each value along the bottom, and "
    "the rest were left as they were."
)


def as_html(
    settings: RunSettings, found: Measurements, responses: Sequence[Response], flags: Sequence[str]
) -> str:
    """The whole page. `flags` are those that replaying an episode needs."""
    first, *others = found.verdict()
    summary = [tag("p", line) for line in (tag("strong", first), *others, *found.rule_in_words())]
    body = [
        *section("Verdict", [*summary, *map(note, found.notes)]),
        *section("Which inputs matter", _importance(found.importance)),
        *section("How the action responds", _responses(responses)),
        *section("The short rule", _rule(found)),
        *section("The worst episodes", _worst(found, flags)),
    ]
    origin = origin_of(settings)
    algorithm, env = origin["algorithm"]["name"], origin["env"]["id"] or "its env"
    return page(f"What this {algorithm} policy does in {env}", body)


def _importance(importance: list[Importance]) -> Iterator[str]:
    largest = max((own.drop.mean for own in importance), default=0)
    rows = [["Input", "Reward lost", "", "95% interval"]]
    for own in importance:
        drop, interval = drop_in_words(own)
        width = 16 * own.drop.mean / largest if own.drop.mean > 0 else 0
        bar = tag("div", style=f"width: {width:.2f}rem", **{"class": "bar"})
        rows.append([own.name, drop, bar, interval])
    yield tag("p", _IMPORTANCE)
    yield table(rows)


def _responses(responses: Sequence[Response]) -> Iterator[str]:
    if responses:
        yield tag("p", _RESPONSES)
    for own in responses:
        figure = Plot(figsize=(3.6, 2.3), layout="constrained")
        axes = figure.add_subplot()
        axes.plot(own.values, own.policy, ".-", label="policy")
        if own.baseline is not None:
            axes.plot(own.values, own.baseline, ".--", color="0.5", label="baseline")
        for other in responses:  # So that a slight response looks slight.
            if other.output == own.output:
                axes.update_datalim([(own.values[0], level) for level in other.policy])
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small", frameon=False)
        source = data_url(figure.to_bytes("png"), "image/png")
        picture = tag("img", src=source, alt=f"{own.output} against {own.input}")
        axis = tag("div", tag("strong", own.input), style="text-align: center")
        yield tag("figure", tag("figcaption", own.output), picture, axis)


def _rule(found: Measurements) -> Iterator[str]:
    if found.rule:
        yield tag("p", "This is ", tag("code", found.rule.file.name), _READING_A_RULE)
        lines = (tag("code", line) for line in found.rule.text.splitlines())
        yield tag("pre", Markup("\n".join(lines)))


def _worst(found: Measurements, flags: Sequence[str]) -> Iterator[str]:
    is_compared = found.played.baseline is not None
    order = "did worst beside the baseline" if is_compared else "earned least"
    rows = [["Seed", "Reward", *(["The baseline's"] if is_compared else []), "To replay it"]]
    for own in worst_episodes(found.played, 0, _N_WORST):
        rewards = (f"{each:.6g}" for each in (own.reward, own.baseline_reward) if each is not None)
        command = replay_command(["RUN", *flags, "--trace", "episode.csv"], own.seed)
        rows.append([str(own.seed), *rewards, tag("code", command)])
    yield tag("p", f"Of {len(found.played.returns):,} episodes, those in which the policy {order}.")
    yield table(rows)
    yield tag("small", "RUN is the run's folder. Add any --env, --set or --baseline you gave.")
