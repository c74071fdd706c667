"""Times busbw on a hung job's dumps, beside Python's bare `pickle.loads` and torchfrtrace, if that is installed.

dumps.py BUSBW RANKS ENTRIES writes made-up dumps first. dumps.py BUSBW FOLDER takes real ones.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS_OF_HOST = 8
LATE_RANK = 5
LOAD_ALL = (
    "import pathlib, pickle, sys\nfor path in pathlib.Path(sys.argv[1]).iterdir(): pickle.loads(path.read_bytes())"
)
FRAMES = [{"name": f"layer{depth}", "filename": f"/srv/model/part{depth}.py", "line": depth} for depth in range(20)]


def dump(rank: int, ranks: int, entries: int) -> dict[str, object]:
    """Calls alternate between a host's group and the world. The late rank's host waits in its group, others in all."""
    host = rank // RANKS_OF_HOST
    on_host = range(host * RANKS_OF_HOST, (host + 1) * RANKS_OF_HOST)
    groups = [(str(host + 1), "tensor", on_host), ("0", "default_pg", range(ranks))]
    made = entries - 2 if rank == LATE_RANK else entries
    finished = entries - 2 if LATE_RANK in on_host else entries - 1

    def entry(number: int) -> dict[str, object]:
        name, description, _ = groups[number % 2]
        return {
            "record_id": number,
            "pg_id": 1 - number % 2,
            "process_group": (name, description),
            "collective_seq_id": number // 2 + 1,
            "p2p_seq_id": 0,
            "op_id": number // 2 + 1,
            "profiling_name": "nccl:all_reduce",
            "time_created_ns": 1_790_000_000 * 10**9 + number * 5_000_000,
            "input_sizes": [[4096, 1024]],
            "output_sizes": [[4096, 1024]],
            "input_dtypes": ["BFloat16"],
            "output_dtypes": ["BFloat16"],
            "state": "completed" if number < finished else "scheduled",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
            "retired": number < finished,
            "timeout_ms": 600_000,
            "is_p2p": False,
            "frames": list(FRAMES),
        }

    return {
        "version": "2.10",
        "pg_config": {
            name: {"name": name, "desc": text, "ranks": str(list(members))} for name, text, members in groups
        },
        "entries": [entry(number) for number in range(made)],
    }


def measure(name: str, command: list[str]) -> None:
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, _, usage = os.wait4(child.pid, 0)
    cpu, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"| {name} | {time.monotonic() - start:.2f} s | {cpu:.2f} s | {memory:.0f} MiB |", flush=True)


def compare(busbw: str, folder: str) -> None:
    answer = subprocess.run([busbw, folder], capture_output=True, text=True, check=False).stdout
    print(*answer.splitlines()[:3], "", "| | Time | CPU time | Memory |", "|---|---|---|---|", sep="\n")
    measure("busbw", [busbw, folder])
    measure("`pickle.loads` alone", [sys.executable, "-c", LOAD_ALL, folder])
    if peer := shutil.which("torchfrtrace"):
        measure("torchfrtrace", [peer, folder])


def main() -> None:
    match sys.argv[1:]:
        case [busbw, folder]:
            compare(busbw, folder)
        case [busbw, ranks, entries]:
            with tempfile.TemporaryDirectory() as folder:
                for rank in range(int(ranks)):
                    Path(folder, f"trace_{rank}").write_bytes(
                        pickle.dumps(dump(rank, int(ranks), int(entries)), protocol=2)
                    )
                compare(busbw, folder)
        case _:
            sys.exit(__doc__)


main()
