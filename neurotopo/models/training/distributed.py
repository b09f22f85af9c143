"""Training in several processes."""

import os
import socket
from pathlib import Path

import torch.distributed
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy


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
