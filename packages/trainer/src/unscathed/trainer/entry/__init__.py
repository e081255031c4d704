"""Where the processes that the supervisor starts begin: a rank, or a rollout engine."""

import unscathed.trainer.rank  # noqa: F401 (sets the environment before torch loads)
