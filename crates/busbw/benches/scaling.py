"""Times each command and format on a made-up input of the usual size, and on one ten times that.

scaling.py BUSBW [KIND...] prints a table. It ends with 1 if a time grows faster than its input, or than the pairs of
a host's GPUs, or if a command on a machine of 72 GPUs takes 0.3 s.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

Files = Iterator[tuple[str, str]]
GPU = "NVIDIA H200"
DOCTOR = [f"doctor --format {form}" for form in ("text", "json", "markdown", "html", "exclude", "line", "csv")]
TOPO = [f"topo --format {form}" for form in ("text", "json", "html")]
MACHINE = [*DOCTOR[:4], *TOPO, "predict", "predict --collective alltoall", "plan gpus 4", "plan model 70B"]
FLEET = [f"cluster report --format {form}" for form in ("text", "json", "html", "markdown", "csv")]
# Below this, a time is mostly the start of the process. Sorting and the caches may cost half as much again.
SHORTEST, SLACK = 0.02, 1.5
RACK_GPUS, RACK_SECONDS = 72, 0.3


def on_nvswitch(gpus: int) -> Files:
    yield "m.toml", f"busbw_machine = 1\n[[gpu]]\nmodel = 'H200'\ncount = {gpus}\nnvswitch_links = 18\n"


def on_pcie(gpus: int) -> Files:
    def switch(at: int) -> str:
        cards = f"[[gpu]]\nmodel = 'A40'\ncount = {min(4, gpus - at)}\nswitch = 'plx{at}'\n"
        return f"[[switch]]\nname = 'plx{at}'\nnuma = {2 * at // gpus}\n{cards}"

    yield "m.toml", "busbw_machine = 1\n" + "".join(map(switch, range(0, gpus, 4)))


def unnamed_hosts(hosts: int) -> Files:
    for host in range(hosts):
        yield (
            f"{host}.txt",
            "".join(f"GPU {at}: {GPU} (UUID: GPU-{host:08}-0000-0000-0000-{at:012})\n" for at in range(8)),
        )


def timed_out_job(ranks: int) -> Files:
    def lines(rank: int) -> str:
        lead, call = (
            f"n{rank // 8}:{rank + 9}:{rank + 9} [{rank % 8}] NCCL INFO",
            "WorkNCCL(SeqNum=9, OpType=ALLREDUCE)",
        )
        joined = (
            f"{lead} comm 0x1 rank {rank} nranks {ranks} cudaDev {rank % 8} busId {rank % 8 + 1}0000 - Init COMPLETE"
        )
        waited = f"[rank{rank}]:[Rank {rank}] Watchdog caught collective operation timeout: {call}"
        waited += " ran for 600001 milliseconds"
        return f"{lead} Using network Socket\n{joined}\n" + (f"{waited}\n" if rank != 3 else "")

    yield "job.log", "".join(map(lines, range(ranks)))


def fleet(nodes: int) -> Files:
    def run(hosts: list[int], gbs: float) -> str:
        gbs /= 2 if any(host % 40 == 3 for host in hosts) else 1
        ranks = [
            f"# Rank {at} Pid 7 on n{hosts[at // 8]} device {at % 8} [0x{at % 8 + 1}0] {GPU}\n"
            for at in range(8 * len(hosts))
        ]
        algbw = gbs * len(ranks) / (2 * len(ranks) - 2)
        figures = f"{2**30 / algbw / 1e3:.1f} {algbw:.2f} {gbs:.2f} 0"
        titles = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
        table = f"{titles}\n{2**30} {2**28} float sum -1 {figures} {figures}\n# Avg bus bandwidth : {gbs}\n"
        return "# nThread 1 nGpus 1 minBytes 8\n" + "".join(ranks) + table

    for node in range(nodes):
        yield f"{node}.log", run([node], 475 - node % 3) + run([node, (node + 1) % nodes], 385 - node % 3)


def lost_gpus(hosts: int) -> Files:
    fault = "kernel: NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus."
    yield "syslog", "".join(f"Mar  1 04:00:00 n{host} {fault}\n" for host in range(hosts))


@dataclass
class Kind:
    files: Callable[[int], Files]
    usual: int
    commands: list[str]
    is_one_host: bool = False


KINDS = [
    Kind(on_nvswitch, 8, MACHINE, is_one_host=True),
    Kind(on_pcie, 8, MACHINE, is_one_host=True),
    Kind(unnamed_hosts, 1000, DOCTOR + TOPO),
    Kind(timed_out_job, 10_000, DOCTOR + TOPO),
    Kind(fleet, 400, FLEET + DOCTOR[:4]),
    Kind(lost_gpus, 1000, DOCTOR),
]


def seconds(busbw: str, command: str, kind: Kind, folder: str) -> float:
    given = ["--machine", f"{folder}/m.toml"] if kind.is_one_host else [folder]
    start = time.perf_counter()
    ran = subprocess.run(
        [busbw, *command.split(), *given], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False
    )
    if ran.returncode not in (0, 1, 3):
        raise SystemExit(f"{command} on {kind.files.__name__}: {ran.stderr.decode()}")
    return time.perf_counter() - start


def times(busbw: str, kind: Kind, size: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in kind.files(size):
            Path(folder, name).write_text(text)
        return [min(seconds(busbw, command, kind, folder) for _ in range(2)) for command in kind.commands]


def main(busbw: str, *wanted: str) -> bool:
    print("| Input | Sizes | Command | Usual, s | Large, s | |\n|---|---|---|---|---|---|")
    is_met = True
    for kind in (kind for kind in KINDS if not wanted or kind.files.__name__ in wanted):
        large = RACK_GPUS if kind.is_one_host else 10 * kind.usual
        growth = (large / kind.usual) ** (2 if kind.is_one_host else 1)
        for command, short, long in zip(
            kind.commands, times(busbw, kind, kind.usual), times(busbw, kind, large), strict=True
        ):
            fits = long <= SLACK * growth * max(short, SHORTEST) and (long < RACK_SECONDS or not kind.is_one_host)
            row = [kind.files.__name__, f"{kind.usual}, {large}", command, f"{short:.3f}", f"{long:.3f}"]
            print(f"| {' | '.join(row)} | {'met' if fits else 'MISSED'} |", flush=True)
            is_met &= fits
    return is_met


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
