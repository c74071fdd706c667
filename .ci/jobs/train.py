"""A small training job in which one rank goes wrong. Start it with torchrun, or with srun and MASTER_PORT set."""

import argparse
import os
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist

FAULTS = ["none", "sleep", "spin", "stop", "kill", "vanish", "skip"]
FAULTY_STEP = 5
LAUNCHER = os.getppid()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", choices=FAULTS, default="none")
    parser.add_argument("--rank", type=int, default=1, help="the rank that goes wrong")
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo", help="NCCL's ranks share GPU 0")
    parser.add_argument("--timeout", type=int, default=600, help="seconds that a call may wait")
    parser.add_argument("--steps", type=int, default=10**9)
    parser.add_argument("--marks", type=Path, help="a folder in which each rank makes a file at the faulty step")
    return parser.parse_args()


def join(backend: str, rank: int, size: int) -> torch.device:
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if backend == "gloo":
        dist.init_process_group("gloo", rank=rank, world_size=size)
        return torch.device("cpu")
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ["NCCL_HOSTID"] = f"host{rank}"
    device = torch.device("cuda", 0)
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", rank=rank, world_size=size, device_id=device)
    return device


def hold_connections() -> NoReturn:
    """A forked data loader keeps a dead rank's connections open, so its peers hang. This one ends with the peers."""
    launcher = Path(f"/proc/{LAUNCHER}")
    os.closerange(0, 3)
    while launcher.exists():
        time.sleep(0.5)
    os._exit(0)


def load_batch(fault: str, device: torch.device) -> torch.Tensor:
    if fault == "sleep":
        time.sleep(3600)
    if fault == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    if fault == "vanish" and os.fork() == 0:
        hold_connections()
    if fault in ("kill", "vanish"):
        os.kill(os.getpid(), signal.SIGKILL)
    while fault == "spin":
        pass
    return torch.randn(16, 64, device=device)


def train(options: argparse.Namespace, rank: int, device: torch.device) -> None:
    weights = torch.randn(64, 64, device=device)
    for step in range(options.steps):
        if step == FAULTY_STEP:
            # A busy machine may start the ranks far apart, so the short deadline holds only from here.
            set_timeout = getattr(dist, "set_timeout", dist.distributed_c10d._set_pg_timeout)
            set_timeout(timedelta(seconds=options.timeout))
            # A rank that sleeps is ended by its launcher, so it has to dump before the others give up.
            timer = threading.Timer(options.timeout / 2, dump)
            timer.daemon = True
            timer.start()
            if options.marks:
                (options.marks / f".reached-{rank}").touch()
        fault = options.fault if (step, rank) == (FAULTY_STEP, options.rank) else "none"
        batch = load_batch(fault, device)
        gradient = batch.T @ (batch @ weights)
        if fault != "skip":
            dist.all_reduce(gradient)
        weights -= 1e-4 * gradient
        dist.barrier()
        if rank == 0 and (step < 10 or step % 1000 == 0):
            print(f"step {step} loss {weights.square().mean().item():.4f}", flush=True)


def dump() -> None:
    """Gloo records its calls, but leaves it to the program to write them."""
    if dist.get_backend() == "gloo" and (prefix := os.environ.get("TORCH_FR_DUMP_TEMP_FILE")):
        whole = Path(f"{prefix}{dist.get_rank()}")
        part = whole.with_name(f".part-{os.getpid()}-{threading.get_native_id()}")
        # With stacks, a dump can take longer than a launcher waits on a busy machine.
        part.write_bytes(torch._C._distributed_c10d._dump_fr_trace(includeStackTraces=False))
        part.rename(whole)


def main() -> None:
    options = arguments()
    rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
    device = join(options.backend, rank, int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"]))
    try:
        train(options, rank, device)
    finally:
        dump()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
