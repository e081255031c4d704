"""Without Apex, Megatron's distributed optimizer cannot load. This needs no GPU.

To learn what to read, `load_checkpoint` asks an optimizer that has not yet stepped for its state.
"""

import sys
from types import SimpleNamespace

import torch
from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

# `state_dict` fails before it looks at anything but torch's optimizer.
fresh = SimpleNamespace(optimizer=torch.optim.AdamW(torch.nn.Linear(2, 2).parameters()))
try:
    DistributedOptimizer.state_dict(fresh)
except AssertionError:
    print("Shown: it asserts that the optimizer has a step count, which a fresh one has not.")
else:
    sys.exit("Not shown.")
