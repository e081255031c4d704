"""One rank's share of a model replica, and the stages of a step that both sides share.

`compute` and `accept` change nothing that outlasts the step. Only `update` does.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallelConfig, finalize_model_grads
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.utils import get_batch_on_this_cp_rank

from unscathed import probe
from unscathed.profiler import Profiler
from unscathed.trainer.config import TrainConfig, derive_seed
from unscathed.trainer.rank.gradient_sum import DeferredDDP, ExactSum, GradientSum
from unscathed.trainer.rank.model import build_model, named_buffers, named_weights
from unscathed.trainer.rank.workloads import Batch, Grpo, Text

# By the mode's kind of rollout.
_PEAK_LR = {None: 3e-3, "moe": 1e-2, "dense": 3e-4}
_WARMUP_STEPS = 2
_WEIGHT_DECAY = 0.01
# Below the gradient norm of the first steps, so that clipping is at work in short runs.
_CLIP_NORM = 0.5


class Replica:
    def __init__(
        self, config: TrainConfig, data: bytes, device: torch.device, profiler: Profiler
    ) -> None:
        self.config = config
        self.profiler = profiler
        self.reach: Callable[[str], None] = probe.point
        self._device = device
        model_parallel_cuda_manual_seed(derive_seed(config.seed))
        self.model = build_model(config, device)
        self.weights = named_weights(self.model)
        self._ddp = DeferredDDP(
            self.model.config, DistributedDataParallelConfig(grad_reduce_in_fp32=True), self.model
        )
        self._sum = (ExactSum if config.reduction == "exact" else GradientSum)(self._ddp, device)
        peak_lr = _PEAK_LR[config.mode.rollout]
        self.optimizer = _build_optimizer(self._ddp, peak_lr)
        self.scheduler = _build_scheduler(self.optimizer, peak_lr, config.total_steps)
        self._workload = Grpo(config, data) if config.mode.rollout else Text(config, data)
        self.batches = self._workload.batches
        profiler.attach(self._ddp)

    def adam_state(self) -> dict[str, dict[str, torch.Tensor]]:
        """Each weight's live optimizer state, with its float32 master copy if it has one."""
        held = {}
        for part in self.optimizer.chained_optimizers:
            held.update(part.optimizer.state)
        state = {}
        for name, weight in self.weights.items():
            master = getattr(weight, "main_param", weight)
            state[name] = {**held[master], **({} if master is weight else {"master": master})}
        return state

    def record_state(self) -> None:
        """Give the probe the live objects. A snapshot could be right when they are wrong."""
        groups = self.optimizer.param_groups
        probe.state("weights", self.weights)
        probe.state("buffers", named_buffers(self.model))
        probe.state("optimizer", self.adam_state())
        probe.state("optimizer", {"weight_decay": [group["weight_decay"] for group in groups]})
        probe.state("lr", {f"group{index}": group["lr"] for index, group in enumerate(groups)})
        probe.state("scheduler", self.scheduler.state_dict())
        probe.state("rng", {"shuffler": self.batches.epoch.shuffler})
        probe.state("inputs", {"epoch": self.batches.epoch.number, "cursor": self.batches.cursor})

    def compute(self, step: int, share: range, rollouts: Any) -> torch.Tensor:
        """Run the micro-batches in `share`, and return this world's sum."""
        with self.profiler.stage("data"):
            self._workload.begin_step(rollouts)
        self.optimizer.zero_grad()
        self._sum.reset()
        # Megatron's schedules cannot run with no micro-batch, but such a cell must still reduce.
        if share:
            get_forward_backward_func()(
                forward_step_func=self._forward,
                data_iterator=self._micro_batches(step, share),
                model=self._ddp,
                num_microbatches=len(share),
                seq_length=self.config.model.sequence,
                micro_batch_size=self.config.micro_batch_size,
                forward_only=False,
            )
        return self._sum.reduce_in_world()

    def accept(self, total: torch.Tensor) -> None:
        """Take the sum over all cells."""
        probe.metric("loss", self._sum.accept(total))
        probe.state("gradients", {name: weight.main_grad for name, weight in self.weights.items()})

    def update(self) -> None:
        with self.profiler.stage("optimizer"):
            finalize_model_grads([self._ddp])
            _, grad_norm, _ = self.optimizer.step()
        self.reach("optimizer_step")
        self.scheduler.step(1)
        self.batches.advance()
        probe.metric("grad_norm", grad_norm)

    def _micro_batches(self, step: int, share: range) -> Iterator[tuple[int, Batch]]:
        stage = parallel_state.get_pipeline_model_parallel_rank()
        context = parallel_state.get_context_parallel_rank()
        for index in share:
            ids, whole = self._workload.micro_batch(index)
            batch = get_batch_on_this_cp_rank({k: v.to(self._device) for k, v in whole.items()})
            # Dropout follows the micro-batch to whichever cell runs it.
            seed = derive_seed(self.config.seed, step, index, stage, context)
            model_parallel_cuda_manual_seed(seed)
            probe.samples(ids)
            probe.state("inputs", batch, micro_batch=index)
            probe.state("rng", {"dropout_seed": seed}, micro_batch=index)
            yield index, batch

    def _forward(self, batches: Iterator[tuple[int, Batch]], model: Any) -> tuple[Any, Any]:
        self.reach("forward")
        index, batch = next(batches)
        output = self._workload.forward(model, batch, index)
        output.register_hook(self._before_backward)
        return output, self._loss

    def _loss(self, token_losses: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, object]:
        self._sum.add_loss(token_losses)
        tokens = torch.tensor(token_losses.numel(), dtype=torch.int, device=self._device)
        return token_losses.sum(), tokens, {}

    def _before_backward(self, gradient: torch.Tensor) -> None:
        self._sum.between_backward_passes()
        self.reach("backward")


def _build_optimizer(ddp: DeferredDDP, peak_lr: float) -> Any:
    settings = OptimizerConfig(
        lr=peak_lr,
        min_lr=peak_lr / 10,
        weight_decay=_WEIGHT_DECAY,
        clip_grad=_CLIP_NORM,
        bf16=ddp.config.bf16,
        params_dtype=ddp.config.params_dtype,
    )
    optimizer = get_megatron_optimizer(settings, [ddp], use_gloo_process_groups=False)
    # Adam would create these in its first step. A heal or a resume needs them there to fill.
    for part in optimizer.chained_optimizers:
        for weight in part.get_parameters():
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            part.optimizer.state[weight] = {"step": torch.zeros(()), **moments}
    return optimizer


def _build_scheduler(optimizer: Any, peak_lr: float, total_steps: int) -> Any:
    return OptimizerParamScheduler(
        optimizer,
        init_lr=peak_lr / 4,
        max_lr=peak_lr,
        min_lr=peak_lr / 10,
        lr_warmup_steps=_WARMUP_STEPS,
        lr_decay_steps=max(total_steps, _WARMUP_STEPS + 1),
        lr_decay_style="cosine",
        start_wd=_WEIGHT_DECAY,
        end_wd=_WEIGHT_DECAY,
        wd_incr_steps=total_steps,
        wd_incr_style="constant",
    )
