"""Where the processes that the supervisor starts begin: a rank, or a rollout engine."""

import sys

import unscathed.trainer.rank  # noqa: F401 (sets the environment before torch loads)

# Megatron imports these if it finds them. They can start CUDA, after which no rank could be forked,
# and the trainer uses none of their kernels.
for _library in ("transformer_engine", "flash_attn", "apex"):
    sys.modules.setdefault(_library, None)  # type: ignore[arg-type]
