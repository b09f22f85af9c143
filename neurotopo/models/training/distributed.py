"""Training in several processes."""

import os
import socket
from pathlib import Path

import torch.distributed
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy


def slurm_environment(devices: int, nodes: int) -> LightningEnvironment | SLURMEnvironment | None:
    """Who starts the processes in a SLURM job. Lightning alone would trust that SLURM has."""
    if "SLURM_NTASKS" not in os.environ or torch.distributed.is_torchelastic_launched():
        return None
    # Only srun starts the job's tasks. Its batch script is one process, whatever was asked for.
    n_started = int(os.environ["SLURM_NTASKS"]) if "SLURM_STEP_ID" in os.environ else 1
    if nodes == 1 and 1 in (n_started, devices):
        return LightningEnvironment()
    if n_started != devices * nodes:
        raise ValueError(
            f"{devices} devices on each of {nodes} nodes need {devices * nodes} processes, but "
            f"SLURM has started {n_started}. Ask for --nodes={nodes} --ntasks-per-node={devices}, "
            "and start the command with srun."
        )
    return SLURMEnvironment(auto_requeue=False)  # a run resumes from its own checkpoints


class LoopbackDDP(DDPStrategy):
    """DDP whose processes, when Lightning starts them on one machine, open no outside port.

    torch's usual rendezvous listens on every interface without authentication. These meet through
    a file instead. Under SLURM or torchrun, or on several machines, the launcher's own way is kept.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def setup_distributed(self) -> None:
        environment = self.cluster_environment
        is_local = self.num_nodes == 1 and isinstance(environment, LightningEnvironment)
        if environment and is_local and not torch.distributed.is_initialized():
            self.set_world_ranks()
            loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, loopback)
            # The first process is the others' parent; its ID tells this launch from a killed one.
            leader = os.getpid() if self.global_rank == 0 else os.getppid()
            meeting = self._folder / f".rendezvous-{leader}-{environment.main_port}"
            torch.distributed.init_process_group(
                self._get_process_group_backend(),
                store=torch.distributed.FileStore(str(meeting), self.world_size),
                rank=self.global_rank,
                world_size=self.world_size,
            )
        super().setup_distributed()
