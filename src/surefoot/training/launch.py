"""What a new run and a resumed one are both given."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from surefoot.training.session.callbacks import Callbacks


@dataclass(frozen=True, kw_only=True)
class Launch:
    """All that a run is given besides its settings."""

    env: Any = None  # An id, or an object that cannot be stored.
    eval_env: Any = None
    callbacks: Callbacks = field(default_factory=Callbacks)
    progress: bool = True
    describes_data: bool = False  # Even with no `progress`, as one run does for a whole group.
    trust: bool = False
    render: bool = False
    began: float = field(default_factory=time.monotonic)  # When the user's wait began.
    deadline: float = math.inf  # On the same clock. An evaluation that runs past it is dropped.

    @property
    def env_object(self) -> Any:
        """`env`, unless it is an id."""
        return None if isinstance(self.env, str) else self.env
