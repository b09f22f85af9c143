"""One training step: the task loss plus α times the layers' spatial losses."""

import math
from typing import Any

import lightning
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from neurotopo.models.networks.hooks import blank_images, evaluating, seeded
from neurotopo.models.networks.topographic import TopographicNetwork
from neurotopo.models.sheets.losses import contrastive_loss
from neurotopo.models.training.augmentation import Augmentation
from neurotopo.models.training.batches import Batch, StepLoader, StepSampler, TrainingImages
from neurotopo.models.training.hardware import CAN_FORK
from neurotopo.models.training.recipes import Recipe

_EMBEDDING_SIZE = 128


class Objective(lightning.LightningModule):
    """Lightning sees the whole run as one epoch, so that it can stop and resume at any step."""

    def __init__(
        self, network: TopographicNetwork, images: TrainingImages, recipe: Recipe, *, workers: int
    ) -> None:
        super().__init__()
        self.network, self.images, self.recipe, self.workers = network, images, recipe, workers
        self.augmentation = Augmentation(recipe)
        self._unlogged: list[tuple[int, float, dict[str, torch.Tensor]]] = []
        self.latest_loss: float | None = None
        self.steps_per_epoch = len(images) // recipe.batch_size
        self.n_steps = self.steps_per_epoch * recipe.epochs
        with evaluating(network):
            width = _pooled(network(blank_images(network, recipe.image_size))).shape[1]
        # Not the backbone's seed, whose first weights the head would repeat.
        with seeded(recipe.seed + 2**31):
            self.head: nn.Module = (
                nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _EMBEDDING_SIZE))
                if recipe.objective == "simclr"
                else nn.Linear(width, len(images.classes))
            )

    def train_dataloader(self) -> StepLoader:
        sampler = StepSampler(
            len(self.images),
            self.recipe,
            rank=self.global_rank,
            n_processes=self.trainer.world_size,
        )
        sampler.first_step = self.global_step
        return StepLoader(
            self.images,
            sampler=sampler,
            batch_size=None,  # the sampler gives whole batches
            num_workers=self.workers,
            multiprocessing_context="fork" if self.workers and CAN_FORK else None,
            pin_memory=self.device.type == "cuda",
        )

    def configure_optimizers(self) -> Any:
        norms = [module for module in self.modules() if isinstance(module, _BatchNorm)]
        exempt = {parameter for norm in norms for parameter in norm.parameters()}
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters() if p not in exempt]},
            {"params": [p for p in self.parameters() if p in exempt], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.SGD(
            groups,
            lr=self.recipe.learning_rate,
            momentum=self.recipe.momentum,
            nesterov=self.recipe.nesterov,
            weight_decay=self.recipe.weight_decay,
            fused=self.device.type in ("cpu", "cuda"),
        )
        cosine = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: (1 + math.cos(math.pi * step / self.n_steps)) / 2
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}

    def training_step(self, batch: Batch, _index: int) -> torch.Tensor:
        views = self.augmentation(batch.pixels, batch.changes)
        rngs = self._generators(len(views))
        torch.manual_seed(rngs[0].spawn(1)[0].integers(2**32))  # for a backbone with dropout
        kind = self.recipe.spatial_loss
        if kind == "topoloss":
            features = self.network(views)
            spatial = self.network.weight_losses(shrink=self.recipe.shrink)
        else:
            features, spatial = self.network.forward_with_losses(views, seed=rngs, kind=kind)
        task = self._task_loss(self.head(_pooled(features)), batch.labels)
        # TopoLoss averages over the layers, and the others add.
        summed = torch.stack(list(spatial.values())).sum() / (
            len(spatial) if kind == "topoloss" else 1
        )
        total = task + self.recipe.alpha * summed if self.recipe.alpha else task
        by_layer = {f"spatial_loss/{name}": loss for name, loss in spatial.items()}
        losses = {"loss": total, "task_loss": task, "spatial_loss": summed, **by_layer}
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        self._unlogged.append((self.global_step, rate, {n: v.detach() for n, v in losses.items()}))
        return total

    def _generators(self, n_views: int) -> list[np.random.Generator]:
        """One for each part of the batch, so that one device estimates the loss as four would."""
        n_parts = max(1, n_views // self.recipe.spatial_batch)
        parts = range(self.global_rank * n_parts, (self.global_rank + 1) * n_parts)
        return [np.random.default_rng([self.recipe.seed, self.global_step, 1, n]) for n in parts]

    def _task_loss(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.recipe.objective == "supervised":
            return functional.cross_entropy(outputs.float(), labels)
        embeddings = functional.normalize(outputs.float(), dim=1)
        everyone = self.trainer.strategy.all_gather(embeddings, sync_grads=True)
        return contrastive_loss(
            embeddings,
            everyone.reshape(-1, _EMBEDDING_SIZE),
            offset=self.global_rank * len(embeddings),
            temperature=self.recipe.temperature,
        )

    def write_log(self) -> None:
        """Fetching losses waits for the device, so it is done between steps, for many at once."""
        steps, self._unlogged = self._unlogged, []
        table = torch.stack([torch.stack([*losses.values()]) for *_, losses in steps])
        for (step, rate, losses), row in zip(
            steps, self.trainer.strategy.reduce(table).tolist(), strict=True
        ):
            values = dict(zip(losses, row, strict=True))
            if not math.isfinite(values["loss"]):
                raise FloatingPointError(
                    f"The loss became {values['loss']} at step {step:,}. "
                    "Start a new run with a lower base_learning_rate or alpha."
                )
            self.latest_loss = values["loss"]
            values |= {"epoch": step // self.steps_per_epoch, "learning_rate": rate}
            for logger in self.loggers:
                logger.log_metrics(values, step=step)


def _pooled(features: torch.Tensor) -> torch.Tensor:
    return features.mean(dim=(2, 3)) if features.ndim == 4 else features
