"""Telling a contest from teamwork, by what random play earns."""

import itertools
import logging
import time
from collections.abc import Hashable, Iterator

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.calls import current_meter
from surefoot.envs.compatibility.values import read_reward
from surefoot.envs.multi_agent.game import Game, game_beneath
from surefoot.envs.multi_agent.opponents import RandomOpponents
from surefoot.envs.multi_agent.teams import Teams

logger = logging.getLogger("surefoot")
_USUAL_EPISODES, _USUAL_STEPS = 40, 2000
_MOST_STEPS, _MOST_SECONDS = 100_000, 10
_MOST_SHARE_OF_CALLS = 0.03
_FEWEST_TO_COMPARE = 10
_LEAST_OPPOSITION, _ERRORS_TO_BE_OPPOSED = 0.3, 3  # As a correlation, and in its standard errors.


def is_competitive(env: gym.Env, total: float | None = None, teams: Teams | None = None) -> bool:
    """Whether one agent's gain is another's loss. A turn-based game must show which it is."""
    game = game_beneath(env)
    if len(game.agents) < 2:
        return False
    returns, rewards = _random_returns(env, game, RandomOpponents(total))
    paid = returns[returns.any(1)]
    if len(paid) and np.abs(paid.sum(1)).max() <= 1e-6 * np.abs(paid).max():
        return True
    if teams and any(_is_opposed(rewards, [*map(game.agents.index, x)]) for x in teams.values()):
        return True
    pays_one = (np.count_nonzero(paid, axis=1) == 1).all()
    # A prize for the winner alone shows only among the games that someone won.
    if _vary_apart(returns) or (game.is_turn_based and pays_one and _vary_apart(paid)):
        return True
    if not _is_sparse(len(paid), len(returns)):
        return False
    if len(paid) and (np.abs(paid.sum(1)) <= np.abs(paid).sum(1) / 2).all():
        return True
    if pays_one and game.is_turn_based:
        raise InputError(
            f"Random play earned too little in {game.name} to tell whether its agents compete. "
            "Set agents.competitive to true, to score the policy against an opponent, or to "
            "false, to score it as a team."
        )
    if pays_one:
        logger.warning(
            "Random play earned too little in %s to tell whether its agents compete, so they are "
            "taken for a team. If one's gain is another's loss, set agents.competitive to true, or "
            "every evaluation will score about 0.",
            game.name,
        )
    return False


def _vary_apart(returns: np.ndarray) -> bool:
    """Whether the agents' total varies much less than their own returns do."""
    if len(returns) < _FEWEST_TO_COMPARE:
        return False
    return bool(returns.sum(1).var() < returns.var(0).sum() / 2)


def _is_opposed(rewards: np.ndarray, team: list[int]) -> bool:
    """Whether a team's reward tends to fall at the steps where that of the rest rises.

    Whole episodes would hide that, where each side also earns much that is its own affair.
    """
    sides = np.array([rewards[:, team].sum(1), np.delete(rewards, team, 1).sum(1)])
    if sides.all(0).sum() <= np.count_nonzero(sides, axis=1).min() / 2:
        return False  # Sides that are paid by turns would only look opposed.
    changes = np.diff(sides[:, sides.any(0)])
    if (count := changes.shape[1]) < _FEWEST_TO_COMPARE or not np.ptp(changes, axis=1).all():
        return False
    least = max(_LEAST_OPPOSITION, _ERRORS_TO_BE_OPPOSED / count**0.5)
    return bool(np.corrcoef(changes)[0, 1] < -least)


def _is_sparse(n_paid: int, n_episodes: int) -> bool:
    return n_paid < min(_FEWEST_TO_COMPARE, n_episodes / 2)


def _random_returns(
    env: gym.Env, game: Game, at_random: RandomOpponents
) -> tuple[np.ndarray, np.ndarray]:
    """What was earned by `[episodes, agents]`, and by `[steps, agents]`.

    It plays longer if rewards are rare. The last episode may be unfinished.
    """
    returns, paid, by_step = list[dict[Hashable, float]](), set[int](), []
    deadline, meter = time.monotonic() + _MOST_SECONDS, current_meter()
    most = min(_MOST_STEPS, _MOST_SHARE_OF_CALLS * meter.left) if meter else _MOST_STEPS
    for steps, (episode, rewards, is_over) in enumerate(_random_steps(env, game, at_random), 1):
        by_step.append([read_reward(game.rewards.get(agent, 0)) for agent in game.agents])
        if episode == len(returns):
            returns.append(dict.fromkeys(game.agents, 0.0))
        for agent, reward in rewards:
            returns[-1][agent] += reward
        if any(returns[-1].values()):
            paid.add(episode)
        else:
            paid.discard(episode)
        is_usual = steps >= _USUAL_STEPS or (is_over and len(returns) >= _USUAL_EPISODES)
        is_enough = is_usual and not _is_sparse(len(paid), len(returns))
        if is_enough or steps >= most or time.monotonic() > deadline:
            break
    return np.array([[*own.values()] for own in returns]), np.array(by_step)


def _random_steps(
    env: gym.Env, game: Game, at_random: RandomOpponents
) -> Iterator[tuple[int, list[tuple[Hashable, float]], bool]]:
    """For ever: each step's episode, what it paid to whom, and whether it was the last."""
    players = {agent: at_random.for_agent(agent, *spaces) for agent, spaces in game.spaces.items()}
    random = np.random.default_rng(0)
    for episode in itertools.count():
        (turns, _), is_over = env.reset(seed=episode), False
        while not is_over:
            acting = (turn for turn in turns if not turn.is_done)
            actions = {turn.agent: players[turn.agent](turn, False, random, ()) for turn in acting}
            turns, _, terminated, truncated, _ = env.step(actions)
            is_over = terminated or truncated
            rewards = [(turn.agent, turn.reward) for turn in turns]
            yield episode, [*rewards, *game.late_rewards.items()], is_over
