"""How far each logged episode fell short of the log's best ones (after Hong et al., 2023)."""

import numpy as np

_BEST = 0.9  # The quantile from which episodes count as equally good.
_EPISODES_FOR_EACH_FEATURE = 4


def shortfalls(
    rewards: np.ndarray, first: np.ndarray, terminated: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """For each step, how far its episode fell short, in standard deviations.

    `starts` are the episodes' first observations. What they explain of a return, such as the size
    of a shop, is not held against it.
    """
    episode = np.cumsum(first) - 1
    lengths, returns = np.bincount(episode), np.bincount(episode, rewards)
    has_ended = np.bincount(episode, terminated) > 0
    # Episodes that were cut compare by their rate of reward.
    returns = np.where(has_ended, returns, returns * lengths[~has_ended].max(initial=1) / lengths)
    is_fitted = len(returns) >= _EPISODES_FOR_EACH_FEATURE * (starts.shape[1] + 1)
    features = np.column_stack([np.ones_like(returns), *(starts.T if is_fitted else ())])
    surplus = returns - features @ np.linalg.lstsq(features, returns, rcond=None)[0]
    spread = surplus.std() + 1e-3 * np.abs(returns).mean() + 1e-30
    short = np.maximum(np.quantile(surplus, _BEST) - surplus, 0) / spread
    # One step's own luck is about 1/√n of that spread, and preferring it would favour gambles.
    return (short * (1 - lengths.mean() ** -0.5))[episode].astype(np.float32)
