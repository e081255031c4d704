from types import SimpleNamespace

import pytest
import torch

from unscathed.trainer.config import TrainingError
from unscathed.trainer.rank.gradient_sum import ExactSum


@pytest.mark.parametrize("value", ["nan", "inf", "1e30"])
def test_the_exact_sum_refuses_what_it_cannot_hold(value):
    buffer = SimpleNamespace(grad_data=torch.zeros(4))
    ddp = SimpleNamespace(buffers=[buffer], expert_parallel_buffers=[], named_buffers=list)
    exact = ExactSum(ddp, torch.device("cpu"))
    # Twice, because two such values cancel in an int64.
    for _ in range(2):
        buffer.grad_data[1] = float(value)
        exact.between_backward_passes()
    with pytest.raises(TrainingError, match="met 2 gradient or loss values"):
        exact.accept(exact.total)
