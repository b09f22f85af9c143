"""Training a topographic network on Lightning."""

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import lightning
import numpy as np
import torch
from filelock import FileLock
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment

from neurotopo.models.networks import runs
from neurotopo.models.networks.topographic import (
    TopographicNetwork,
    resnet18_trunk,
    topographic_resnet18,
)
from neurotopo.models.networks.weights import state_digest
from neurotopo.models.sheets.files import read_sheets, write_sheets
from neurotopo.models.sheets.sheet import (
    Sheet,
    channel_sheet,
    sheets_digest,
    shuffle_locally,
    with_neighborhoods,
)
from neurotopo.models.training.batches import TrainingImages
from neurotopo.models.training.convolutions import skipping_padding
from neurotopo.models.training.distributed import LoopbackDDP, slurm_environment
from neurotopo.models.training.hardware import default_precision, default_workers
from neurotopo.models.training.objective import Objective
from neurotopo.models.training.positions import optimize_sheets
from neurotopo.models.training.recipes import Recipe, preset
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.progress import progress_bar
from neurotopo.schema.options import require_choice, require_count, require_given
from neurotopo.store.atomic import discard_drafts, drafted, lock_or_refuse

_LOGGERS = {"csv": CSVLogger, "tensorboard": TensorBoardLogger}
_FRESH_WEIGHTS = 2**30
_STEPS_PER_LOG = 20


def train(
    images: PathLike,
    out: PathLike,
    recipe: Recipe | str = "simclr",
    *,
    network: TopographicNetwork | None = None,
    positions: Literal["shuffled", "retinotopic"] | PathLike | None = None,
    optimize_from: TopographicNetwork | PathLike | None = None,
    logger: str = "csv",
    checkpoint_every: int | None = None,
    stop_after: int | None = None,
    accelerator: str = "auto",
    devices: int = 1,
    nodes: int = 1,
    precision: Any = None,
    workers: int | None = None,
    progress: bool = True,
) -> TopographicNetwork:
    """Train on a folder of images, or resume the run in `out` exactly, and return the network.

    Parameters
    ----------
    images
        A folder. For the supervised objective it has a subfolder for each class.
    recipe
        A `Recipe` or the name of a preset.
    network
        Train a copy of this, on its own sheets, in place of a new ResNet-18.
    positions
        "shuffled" (the paper's local shuffle; the default for a new ResNet-18), "retinotopic"
        (no further step), or a folder of position files such as the authors'.
    optimize_from
        A network trained with α = 0, or its run: swap-optimise the positions on its responses.
    logger
        "csv" or "tensorboard".
    checkpoint_every
        Steps between checkpoints; by default an epoch.
    stop_after
        Save a checkpoint and return once the run has this many steps.
    accelerator, devices, nodes
        As for Lightning's Trainer. With several devices, Lightning starts your script once more
        for each of the others.
    precision
        "32-true", "bf16-mixed" or "16-mixed". By default mixed, on a GPU that has it.
    workers
        Processes that decode and crop images, for each device. By default they follow the cores.
    """
    recipe = preset(recipe) if isinstance(recipe, str) else recipe
    out = local_path(out)
    require_choice("logger", logger, _LOGGERS)
    require_count("workers", workers or 0, minimum=0)
    require_given(require_count, checkpoint_every=checkpoint_every, stop_after=stop_after)
    require_given(require_count, devices=devices, nodes=nodes)
    _check_batch(recipe, devices, nodes)
    environment = slurm_environment(devices, nodes)
    data = TrainingImages(local_path(images), recipe)
    if optimize_from is not None and not isinstance(optimize_from, TopographicNetwork):
        backbone = None if network is None else copy.deepcopy(network.backbone)
        optimize_from = runs.load_trained(optimize_from, backbone=backbone)
    if recipe.spatial_loss == "topoloss" and (positions or optimize_from):
        raise ValueError(
            "TopoLoss puts the channels on a grid. Give no positions or optimize_from."
        )
    if positions is None and optimize_from is None and network is None:
        positions = "shuffled"
    if network is None:
        network = topographic_resnet18(image_size=recipe.image_size, seed=recipe.seed)
        if optimize_from is not None:
            # Starting where the reference started would bring its order back without any loss.
            network.backbone = resnet18_trunk(recipe.seed + _FRESH_WEIGHTS)
    network = _positioned_copy(network, positions, recipe)
    objective = Objective(network, data, recipe, workers=workers or 0)
    with _quiet_lightning():
        trainer = lightning.Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=nodes,
            strategy=LoopbackDDP(out) if devices * nodes > 1 else "auto",
            plugins=environment,
            precision=precision or default_precision(accelerator),  # type: ignore[arg-type]
            max_steps=min(objective.n_steps, stop_after or objective.n_steps),
            logger=_LOGGERS[logger](out, name=runs.LOGS),
            callbacks=[
                _Checkpoints(out, checkpoint_every or objective.steps_per_epoch),
                _Progress(objective.n_steps, progress),
            ],
            default_root_dir=out,
            log_every_n_steps=1,
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
    if workers is None:
        # srun gives each task cores of its own.
        n_sharing = 1 if isinstance(environment, SLURMEnvironment) else devices
        objective.workers = default_workers(trainer.strategy.root_device, n_sharing)
    if recipe.sync_batchnorm and devices * nodes > 1 and trainer.strategy.root_device.type != "cpu":
        torch.nn.SyncBatchNorm.convert_sync_batchnorm(network)  # torch has it for GPUs only
    settings = recipe.model_dump() | {
        "initial_weights": state_digest(network.backbone),
        "initial_positions": sheets_digest(network.sheets),
        "optimized_from": optimize_from and state_digest(optimize_from.backbone),
    }
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".preparing.lock"):
        pictures = data.fingerprints(progress=progress)
        defaults = preset("simclr").model_dump(mode="json") | pictures
        runs.claim_folder(out, settings | pictures, defaults=defaults)
        network.sheets = _final_sheets(out, network.sheets, optimize_from, recipe, progress)
    # After a run on several devices, all its processes come here, also for a run on one.
    takes_turns = trainer.world_size == 1 and torch.distributed.is_initialized()
    with FileLock(out / ".turn.lock") if takes_turns else nullcontext():
        if (out / runs.MODEL).exists():
            return runs.load_trained(out, backbone=network.backbone)
        _fit(trainer, objective, out)
    return network.cpu().to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


def _check_batch(recipe: Recipe, devices: int, nodes: int) -> None:
    share, left_over = divmod(recipe.batch_size, devices * nodes)
    if left_over or share < 2:
        raise ValueError(
            f"batch_size must give each of the {devices * nodes} processes the same number of "
            f"images, and at least 2, but is {recipe.batch_size}."
        )


def _positioned_copy(
    network: TopographicNetwork, positions: PathLike | None, recipe: Recipe
) -> TopographicNetwork:
    if not isinstance(network, TopographicNetwork) or not network.sheets:
        raise TypeError("network must be a TopographicNetwork with sheets; see attach_sheets.")
    sheets = network.sheets
    if recipe.spatial_loss == "topoloss":
        network.weight_losses()  # so that a layer without weights is found before a run is begun
        sheets = {name: channel_sheet(sheet) for name, sheet in sheets.items()}
    elif positions == "shuffled":
        rng = np.random.default_rng(recipe.seed)
        sheets = {name: shuffle_locally(sheet, seed=rng) for name, sheet in sheets.items()}
    elif positions not in (None, "retinotopic"):
        assert positions is not None
        if not local_path(positions).is_dir():
            raise ValueError(
                "positions must be 'shuffled', 'retinotopic' or a folder of position files, "
                f"but got {str(positions)!r}."
            )
        sheets = read_sheets(positions, layers=list(sheets))
    backbone = copy.deepcopy(network.backbone)
    return TopographicNetwork(backbone, sheets, image_size=recipe.image_size).train()


def _final_sheets(
    out: Path,
    sheets: Mapping[str, Sheet],
    reference: TopographicNetwork | None,
    recipe: Recipe,
    progress: bool,
) -> dict[str, Sheet]:
    """Made once and kept, for the other processes and for a resumed run."""
    if not (out / runs.SHEETS).exists():
        if reference is not None:
            sheets = optimize_sheets(
                reference, sheets, n_attempts=recipe.n_swaps, seed=recipe.seed, progress=progress
            )
        rng = np.random.default_rng(recipe.seed)
        count = recipe.n_neighborhoods
        sheets = {name: with_neighborhoods(s, count=count, seed=rng) for name, s in sheets.items()}
        # Training changes the weights, so no pictures are special to the result.
        sheets = {name: replace(sheet, placed_on=()) for name, sheet in sheets.items()}
        with drafted(out / runs.SHEETS) as draft:
            write_sheets(sheets, draft)
    return read_sheets(out / runs.SHEETS, layers=list(sheets))


def _fit(trainer: lightning.Trainer, objective: Objective, out: Path) -> None:
    holder = f"Another process is training in {out}"
    lock = lock_or_refuse(out / f".training-{trainer.global_rank}.lock", holder)
    checkpoint = out / runs.CHECKPOINT
    objective.to(memory_format=torch.channels_last)
    # Shapes never change, so it pays to let cuDNN time its algorithms.
    tuned = torch.backends.cudnn.flags(enabled=True, benchmark=True)
    with (
        lock,
        tuned,
        skipping_padding(objective),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(),
        _quiet_lightning(),
    ):
        warnings.filterwarnings("ignore", ".*(does not have many workers|LeafSpec)")
        trainer.fit(
            objective, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True
        )
        if trainer.is_global_zero and trainer.global_step == objective.n_steps:
            runs.save_trained(objective.network, objective.head, out)
        trainer.strategy.barrier()  # so that every process finds the run finished


class _Checkpoints(lightning.Callback):
    """Keeps the latest checkpoint, and renames it into place so that a kill cannot damage it."""

    def __init__(self, folder: Path, every: int) -> None:
        self.folder, self.every = folder, every

    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: Any, *_: Any, **__: Any
    ) -> None:
        is_due = not trainer.global_step % self.every or trainer.global_step == trainer.max_steps
        if is_due or not trainer.global_step % _STEPS_PER_LOG:
            pl_module.write_log()  # which also keeps a run that has diverged from being saved
        if not is_due:
            return
        for logger in trainer.loggers:
            logger.save()
        path = self.folder / runs.CHECKPOINT
        # Every process must take part, but only the first writes.
        with drafted(path) if trainer.is_global_zero else nullcontext(path) as draft:
            trainer.save_checkpoint(draft, weights_only=False)  # this means "with the optimiser"
        if trainer.is_global_zero:
            discard_drafts(path)


class _Progress(lightning.Callback):
    """Counts the whole run's steps. Lightning's bar counts epochs, and to it a run is just one."""

    def __init__(self, n_steps: int, show: bool) -> None:
        self.n_steps, self.show = n_steps, show

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        show = self.show and trainer.is_global_zero
        self.bar = progress_bar("Training", self.n_steps, unit="step", show=show)
        self.bar.n = self.bar.initial = self.bar.last_print_n = trainer.global_step

    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: Any, *_: Any, **__: Any
    ) -> None:
        if pl_module.latest_loss is not None:
            self.bar.set_postfix(loss=pl_module.latest_loss, refresh=False)
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its warnings stay; its tips and lists of hardware go."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
