"""Learning from a data set: replay that is filled once, with logged steps."""

from surefoot.kit import Batch, Dataset
from surefoot.kit.networks.normaliser import Normaliser
from surefoot.learning.learners.off_policy import OffPolicyLearning


class OfflineLearning(OffPolicyLearning):
    """Learning for a `Dataset`. Where better episodes are preferred, they alone set the scale."""

    def _with_observations(self, normaliser: Normaliser, batch: Batch) -> Normaliser:
        # A log's poor episodes may stray so far that, on their scale, all good states look alike.
        is_typical = batch.extras.get(Dataset.SHORTFALL, 0) < 1
        return normaliser.with_observations(batch.seen.observation, batch.valid & is_typical)
