"""Sound jobs that use torch's less plain features run as they do alone, and pass."""

import pytest

from support.checks import in_ci
from support.small_job import small_job

NEW_OPTIMIZER = "optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad])"
FEATURES = {
    "selective checkpointing": f"""
        from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
        class Masked(torch.nn.Linear):
            def forward(self, x, mask):
                return (super().forward(x).clone() * mask).cos()
        class Outer(torch.nn.Module):
            def forward(self, x):
                saved = [torch.ops.aten.addmm.default]
                contexts = lambda: create_selective_checkpoint_contexts(saved)
                mask = torch.arange(12.0).view(3, 4).t()
                return checkpoint(self.inner, x, mask, use_reentrant=False, context_fn=contexts)
        model = Outer()
        model.inner = Masked(3, 3)
        {NEW_OPTIMIZER}
    """,
    "a frozen subclass": f"""
        class Packed(torch.Tensor):
            def __new__(cls, codes):
                return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)
            def __init__(self, codes):
                self.codes = codes
            def __tensor_flatten__(self):
                return ["codes"], None
            @staticmethod
            def __tensor_unflatten__(inner, *_):
                return Packed(inner["codes"])
            @classmethod
            def __torch_dispatch__(cls, function, types, given, options=None):
                assert function is torch.ops.aten.detach.default, function
                return Packed(given[0].codes)
        base = torch.nn.Module()
        base.weight = torch.nn.Parameter(Packed(torch.ones(3, dtype=torch.int8)), False)
        base.state_dict = base._load_from_state_dict = lambda *_, **__: None
        model.base = base
        {NEW_OPTIMIZER}
    """,
    "lazy modules": f"""
        model = torch.nn.Sequential(torch.nn.LazyLinear(3), torch.nn.LazyBatchNorm1d())
        {NEW_OPTIMIZER}
    """,
    "blocks compiled one by one": f"""
        def block(number):
            scope = {{"torch": torch}}
            forward = f"def forward(self, x): return x @ self.weight + {{number}}"
            exec(f"class B(torch.nn.Linear):\\n {{forward}}", scope)
            return torch.compile(scope["B"](3, 3, bias=False), backend="eager", fullgraph=True)
        model = torch.nn.Sequential(*map(block, range(10)))
        {NEW_OPTIMIZER}
    """,
    "a warm-up, and a step that only makes the optimizer's state": """
        from torch.distributed.checkpoint.state_dict import get_state_dict
        model(torch.ones(4, 3))
        if (out / "state.pt").exists():
            get_state_dict(model, optimizer)
    """,
}


@pytest.mark.parametrize("setup", in_ci(2, FEATURES))
def test_a_sound_job_passes(check, setup):
    checked = check(small_job(setup=setup), plans=1)
    assert checked, checked


def test_a_step_that_a_scaler_has_a_fused_optimizer_skip_is_none(check):
    setup = """
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler("cpu")
    """
    before_step = """
    scaler.scale(model(batch).sum() * float("inf")).backward()
    scaler.step(optimizer)
    scaler.update(1024.0)
    optimizer.zero_grad()
    """
    script = small_job(
        setup=setup, before_step=before_step, resumed="scaler = torch.amp.GradScaler('cpu', 1024.0)"
    )
    checked = check(script, plans=1, contract="tolerance")
    assert checked, checked
    assert "6 steps on 1 rank" in str(checked)
