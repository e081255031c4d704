"""The reference trainer's model in one process of plain PyTorch, in float64.

It shares no code with the trainer or with Megatron, so a bug that the baseline and the target have
in common shows against it.
"""

import torch
import torch.nn.functional as F

HEADS, LAYERS, EXPERTS, CHOSEN = 4, 4, 4, 2


class PlainGPT:
    def __init__(self, weights):
        self.weights = {name: w.double().requires_grad_() for name, w in weights.items()}
        self.bias = {
            name: torch.zeros(EXPERTS) for name in weights if name.endswith("router.weight")
        }
        self._load = {}
        self.optimizer = torch.optim.AdamW(
            [
                {"params": [w for w in self.weights.values() if w.dim() > 1], "weight_decay": 0.01},
                {"params": [w for w in self.weights.values() if w.dim() == 1], "weight_decay": 0},
            ]
        )

    def backward(self, text):
        """The mean loss on a whole global batch. Leaves its gradients in place."""
        self.optimizer.zero_grad()
        x = self.weights["embedding.word_embeddings.weight"][text[:, :-1]]
        for layer in (f"decoder.layers.{index}." for index in range(LAYERS)):
            x = x + self._attend(self._norm(x, layer + "input"), layer + "self_attention.")
            x = x + self._mix(self._norm(x, layer + "pre_mlp"), layer + "mlp.")
        logits = self._linear(self._norm(x, "decoder.final"), "output_layer")
        loss = F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        return loss.item()

    def update(self, rate):
        """Returns the gradient's norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), 0.5)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        for name, load in self._load.items():
            self.bias[name] += 1e-3 * (load.mean() - load).sign()
        return norm.item()

    def _linear(self, x, name):
        return x @ self.weights[name + ".weight"].T

    def _norm(self, x, name):
        return F.rms_norm(x, x.shape[-1:], self.weights[name + "_layernorm.weight"], eps=1e-5)

    def _attend(self, x, name):
        by_head = self._linear(x, name + "linear_qkv").unflatten(-1, (HEADS, 3, -1))
        query, key, value = by_head.permute(3, 0, 2, 1, 4)
        mixed = F.scaled_dot_product_attention(_rotate(query), _rotate(key), value, is_causal=True)
        return self._linear(mixed.transpose(1, 2).flatten(2), name + "linear_proj")

    def _feed_forward(self, x, name):
        gate, up = self._linear(x, name + "linear_fc1").chunk(2, -1)
        return self._linear(F.silu(gate) * up, name + "linear_fc2")

    def _mix(self, x, name):
        router = name + "router.weight"
        if router not in self.weights:
            return self._feed_forward(x, name)
        scores = self._linear(x, name + "router").sigmoid()
        chosen = F.one_hot((scores + self.bias[router]).topk(CHOSEN).indices, EXPERTS).sum(-2)
        self._load[router] = chosen.sum((0, 1)).float()
        shares = F.normalize(scores * chosen, p=1, dim=-1)
        outputs = [self._feed_forward(x, f"{name}experts.{e}.") for e in range(EXPERTS)]
        return (torch.stack(outputs, -1) * shares.unsqueeze(-2)).sum(-1)


def _rotate(x):
    length, width = x.shape[-2:]
    angles = torch.outer(
        torch.arange(length).double(), 1e4 ** -(torch.arange(0, width, 2) / width).double()
    )
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)
