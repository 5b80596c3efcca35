"""AdamW through torch's functional form, whose state is a plain mapping of tensors.

`torch.optim.AdamW` would import torch's compiler, which costs every worker seconds.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from wsimil.specs.training_recipe import Optimisation


class AdamW:
    """The moments of some weights."""

    def __init__(self, weights: Iterable[Tensor], rule: Optimisation) -> None:
        self._weights, self._rule = list(weights), rule
        self.state: dict[str, Tensor] = {}
        for index, weight in enumerate(self._weights):
            self.state[f"{index}.mean"] = torch.zeros_like(weight)
            self.state[f"{index}.square"] = torch.zeros_like(weight)
            self.state[f"{index}.steps"] = weight.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self) -> None:
        """Move the weights that have a gradient, and clear it."""
        gradients = {i: w.grad for i, w in enumerate(self._weights) if w.grad is not None}
        adamw(
            params=[self._weights[index] for index in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self.state[f"{index}.mean"] for index in gradients],
            exp_avg_sqs=[self.state[f"{index}.square"] for index in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self.state[f"{index}.steps"] for index in gradients],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._rule.learning_rate,
            weight_decay=self._rule.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for weight in self._weights:
            weight.grad = None
