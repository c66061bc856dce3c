"""Optimiser and schedule settings whose state holds only what `torch.load` accepts by default."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
import tyro
from nerfstudio.engine.optimizers import AdamOptimizerConfig
from nerfstudio.engine.schedulers import Scheduler, SchedulerConfig


@dataclass
class FusedAdamConfig(AdamOptimizerConfig):
    """Adam in one pass over the parameters. Its weight decay is decoupled."""

    _target: type = torch.optim.AdamW
    eps: float = 1e-15
    """The epsilon value to use."""
    betas: tuple[float, float] = (0.9, 0.99)
    """Decay rates of the two moments."""

    def setup(self, params: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        return self._target(params, self.lr, self.betas, self.eps, self.weight_decay, fused=True)


@dataclass
class DecayConfig(SchedulerConfig):
    """A linear warm-up, then exponential decay over the run, however long that is."""

    _target: type = field(default_factory=lambda: Decay)
    final_share: float = 0.1
    """The last step's learning rate as a share of the first's."""
    warmup_steps: int = 20
    """Steps until the full rate."""
    hold: float = 0.0
    """The share of the run that passes before the decay starts."""
    steps: tyro.conf.Suppress[int] = 1
    prelude: tyro.conf.Suppress[float] = 0.0
    """The share of the steps that comes before the run that `hold` speaks of."""


class Decay(Scheduler):
    config: DecayConfig

    def get_scheduler(self, optimizer: torch.optim.Optimizer, lr_init: float) -> torch.optim.lr_scheduler.LRScheduler:
        config = self.config
        hold = config.prelude + (1 - config.prelude) * config.hold

        def share(step: int) -> float:
            decayed = max(0.0, step / config.steps - hold) / (1 - hold)
            return min(1.0, (step + 1) / max(1, config.warmup_steps)) * config.final_share**decayed

        return torch.optim.lr_scheduler.LambdaLR(optimizer, share)


def adam_group(lr: float, *, weight_decay: float = 0.0, **decay: Any) -> dict[str, Any]:
    """One entry of a method's `optimizers`."""
    return {"optimizer": FusedAdamConfig(lr=lr, weight_decay=weight_decay), "scheduler": DecayConfig(**decay)}
