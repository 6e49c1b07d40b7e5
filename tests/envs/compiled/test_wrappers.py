"""The built-in wrappers do in the compiled loop what they do on the host."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.compiled.adapters import AsGymnasium
from surefoot.envs.compiled.wrappers import wrapped
from surefoot.envs.wrappers.chain import as_built_in, normalise_wrapper, wrapper_chain
from surefoot.runs.format.migrations import migrate
from tests.support import assert_same_runs, stop_after, tiny_ppo


class Drift(sf.JaxEnv):
    """Moves by its action from a random start, and ends beyond 3. It is paid its place."""

    observation_space = spaces.Box(-10, 30, (3,))
    action_space = spaces.Box(-1, 2, (1,))
    max_episode_steps = 7

    def reset(self, key):
        place = jax.random.uniform(key)
        return sf.JaxStep(place, self.observe(place))

    def step(self, state, action, key):
        place = state + action[0]
        return sf.JaxStep(place, self.observe(place), place, place > 3)

    def observe(self, place):
        return jnp.stack([place, 2 * place, 1])


class Masked(Drift):
    observation_space = spaces.Dict(
        place=Drift.observation_space, side=spaces.Discrete(2), action_mask=spaces.MultiBinary(2)
    )

    def observe(self, place):
        mask = jnp.stack([place > 1, True])
        return {"place": super().observe(place), "side": place > 0, "action_mask": mask}


class Clock(Drift):
    """Counts to its time limit, whatever is done. Each step pays the count, and reports it."""

    def reset(self, key):
        return sf.JaxStep(0, self.observe(0.0))

    def step(self, state, action, key):
        info = {"a": state + 1, "more": {"b": state + 1}, "c": -state - 1, "d": state + 1}
        return sf.JaxStep(state + 1, self.observe(state + 1.0), state + 1, info=info)


REPEAT = {"repeat_action": {"times": 3}}
ENDING = {"end_reward": {"reward": 5, "when": "truncated"}}
STACK = [{"keep": {"entries": [-2, 0]}}, "scale", {"frame_stack": {"size": 3}}]


@pytest.mark.parametrize(
    ("env", "entries"),
    [
        (Drift(), [*STACK, "clip_reward", REPEAT, ENDING]),
        (Drift(), [{"end_reward": {"reward": 2}}, "discretise_actions", REPEAT, "frame_stack"]),
        (Masked(), [{"keep": {"entries": ["side", "action_mask"]}}, "frame_stack"]),
    ],
)
def test_each_step_is_the_hosts(env, entries):
    own = [as_built_in(normalise_wrapper(entry)) for entry in entries]
    compiled = AsGymnasium(wrapped(env, own, None, {}))
    host, endings = wrapper_chain(entries)(AsGymnasium(env)), set()
    host.action_space.seed(0)
    for seed in range(20):
        results = compiled.reset(seed=seed)[:1], host.reset(seed=seed)[:1]
        while True:
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *results)
            if any(ending := results[1][2:]):
                endings.add(ending)
                break
            action = host.action_space.sample()
            results = compiled.step(action)[:4], host.step(action)[:4]
    assert endings >= {(True, False), (False, True)}


def test_both_loops_log_and_learn_from_the_same_episodes():
    info = {"a": "sum", "more.b": "mean", "c": "min", "d": "last"}
    settings = {"wrappers": [*STACK, "clip_reward", REPEAT, ENDING], "log": {"info": info}}
    settings |= {"max_episode_steps": 8, "scale_rewards": False}
    runs = [tiny_ppo(Clock(), 50, backend=own, **settings) for own in ("compiled", "gymnasium")]
    for run in runs:
        assert {(episode.reward, episode.length) for episode in run.episodes} == {(36, 3)}
        assert run.episodes[0].info == {"a": 36, "more.b": pytest.approx(14.5 / 3), "c": -8, "d": 8}
    compiled, host = (run.statistics[0]["explained_variance"] for run in runs)
    assert compiled == pytest.approx(host, abs=1e-4)


@pytest.mark.end_to_end
def test_a_wrapped_run_is_compiled_resumes_exactly_and_exports_with_its_wrappers(tmp_path):
    settings = {"wrappers": [*STACK[:2], "discretise_actions"], "eval": {"every": 100}}
    whole = tiny_ppo(Drift, 200, out=tmp_path / "a", **settings)
    assert json.loads((tmp_path / "a/meta.json").read_text())["loop"] == "compiled"
    assert (
        tiny_ppo(Drift, 200, out=tmp_path / "b", on_episode=stop_after(3), **settings).steps < 200
    )
    sf.resume(tmp_path / "b", env=Drift, progress=False)
    assert_same_runs(tmp_path / "a", tmp_path / "b")
    assert whole.policy.make_env().observation_space.shape == (2,)
    assert sf.export(whole.policy, tmp_path / "policy.c").inputs[0]["shape"][-1] == 3


@pytest.mark.parametrize(
    ("wrapper", "words"),
    [("previous", "'previous' runs only on the host"), ({"keep": {"entries": 5}}, "below 3")],
)
def test_a_wrapper_that_does_not_fit_says_why(wrapper, words):
    with pytest.raises(sf.InputError, match=words):
        tiny_ppo(Drift(), wrappers=[wrapper], backend="compiled")


def test_a_reward_that_is_not_finite_is_not_clipped_away():
    class Broken(Drift):
        def step(self, state, action, key):
            return sf.JaxStep(state, self.observe(state), jnp.inf)

    with pytest.raises(sf.TrainingError, match="reward is NaN or infinite"):
        tiny_ppo(Broken(), wrappers=["clip_reward"], engine="jax")


def test_an_older_run_with_wrappers_stays_in_the_host_loop():
    config = {"env": {"wrappers": [{"type": "frame_stack"}], "backend": "auto"}}
    assert migrate("config", config, 2)["env"]["backend"] == "gymnasium"
