"""Runs train.py with each fault, and checks the rule and the rank that busbw names."""

import argparse
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TRAIN = Path(__file__).resolve().with_name("train.py")
RANKS, CULPRIT = 3, 1
SECRET = "open-sesame-4711"
PATIENCE = 240

Report = dict[str, Any]


@dataclass(frozen=True)
class Look:
    """One run of `busbw job`. Without a rule, it must raise no alarm."""

    flags: tuple[str, ...] = ()
    rule: str | None = None
    mentions: str = ""


STACKS = ("--stacks",)
WHILE_IT_RUNS = {
    "none": [Look(), Look(STACKS)],
    "sleep": [Look(rule="rank-late"), Look(STACKS, "rank-late", "in load_batch")],
    "spin": [Look(STACKS, "rank-late", "holds the GIL")],
    "stop": [Look(rule="rank-late", mentions="is stopped")],
    "vanish": [Look(rule="rank-killed")],
    "skip": [Look()],
}
# With NCCL a call returns at once, so all ranks come to rest on the same line.
WITH_GLOO = {"skip": [Look(STACKS, "collective-mismatch")]}
WITH_NCCL = {
    "none": [Look(("--ras", "--dumps"))],
    "sleep": [Look(("--ras",), "rank-late"), Look(("--dumps",), "rank-late")],
    "stop": [Look(("--ras", "--dumps", "--stacks"), "rank-late")],
    "skip": [Look(("--dumps",), "collective-mismatch")],
}
AFTERWARDS = {"sleep": "rank-late", "kill": "rank-killed", "skip": "collective-mismatch"}
# torchrun ends a job at once when a rank is gone. How a rank is held up does not depend on the launcher.
LEFT_OUT = {"torchrun": ["vanish"], "slurm": ["spin", "stop"]}


class Job:
    def __init__(self, options: argparse.Namespace, launcher: str, fault: str, timeout: int) -> None:
        self.busbw: str = options.busbw
        self.name = f"{launcher}-{fault}-{'failed' if timeout < PATIENCE else 'running'}"
        self.folder: Path = options.keep / self.name
        self.folder.mkdir()
        self.slurm_name = f"{self.name}-{os.getpid()}" if launcher == "slurm" else None
        port = str(free_port())
        starter = ["torchrun", f"--nproc-per-node={RANKS}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        if self.slurm_name:
            # Only a rank that sleeps needs srun to end it, which --wait does after the first rank has gone.
            wait = timeout if fault == "sleep" else PATIENCE
            flags = [f"--ntasks={RANKS}", "--label", f"--wait={wait}", f"--job-name={self.slurm_name}"]
            starter = ["srun", *flags, sys.executable]
        script = [str(TRAIN), f"--fault={fault}", f"--rank={CULPRIT}", f"--timeout={timeout}"]
        script += [f"--backend={options.backend}", f"--marks={self.folder}"]
        environment = os.environ | {"MASTER_PORT": port, "OMP_NUM_THREADS": "1", "HUB_TOKEN": SECRET}
        with (self.folder / "job.log").open("w") as log:
            command = [self.busbw, "run", "--record", str(self.folder), "--", *starter, *script]
            self.process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_for_fault(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while len(list(self.folder.glob(".reached-*"))) < RANKS:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.name} did not start:\n{(self.folder / 'job.log').read_text()}")
            time.sleep(0.2)
        # From its mark, each rank needs a few milliseconds to the call in which it stays.
        time.sleep(2)

    def slurm_id(self) -> str:
        return output(["squeue", "--noheader", "--format=%i", f"--name={self.slurm_name}"]).strip()

    def look(self, flags: tuple[str, ...]) -> Report:
        which = ["--slurm", self.slurm_id()] if self.slurm_name else ["--pid", str(self.process.pid)]
        evidence = self.folder.with_name(f"{self.name}-look{''.join(flags)}")
        report = diagnose([self.busbw, "job", *which, *flags, "--watch=3s", f"--output={evidence}"])
        if any(SECRET.encode() in file.read_bytes() for file in evidence.rglob("*") if file.is_file()):
            raise RuntimeError(f"{evidence} holds a secret")
        if diagnose([self.busbw, str(evidence)])["findings"] != report["findings"]:
            raise RuntimeError(f"{evidence} reads differently the second time")
        return report

    def end(self) -> None:
        if self.slurm_name and (number := self.slurm_id()):
            subprocess.run(["scancel", "--signal=KILL", number], check=False)
        elif self.process.poll() is None:
            # torchrun would wait half a minute for ranks that are in no state to answer its SIGTERM.
            for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
                subprocess.run(["kill", "-KILL", *children.read_text().split()], check=False, capture_output=True)
            self.process.terminate()
        self.process.wait(PATIENCE)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def output(command: list[str]) -> str:
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    if ended.returncode == 2:
        raise RuntimeError(f"{command} failed: {ended.stderr}")
    return ended.stdout


def diagnose(command: list[str]) -> Report:
    report: Report = json.loads(output([*command, "--format=json"]))
    return report


def is_right(name: str, report: Report, rule: str | None, mentions: str = "") -> bool:
    """The machine's own faults are no business of this check, so only findings about the job count."""
    alarms = [finding for finding in report["findings"] if finding["severity"] != "note"]
    about_job = [it for it in alarms if it["ranks"] or it["rule"].startswith(("rank-", "collective-", "node-"))]
    named = [(finding["rule"], finding["ranks"]) for finding in about_job]
    right = named == ([(rule, [CULPRIT])] if rule else []) and mentions in json.dumps(about_job)
    right &= not rule or any(first in about_job for first in alarms[:1])
    right &= bool(rule) or report["verdict"] != "broken"
    right &= report["verdict"] != "healthy" or "-none-" in name
    print(f"{'ok   ' if right else 'WRONG'} {name}: {report['summary']}", flush=True)
    if not right:
        print(json.dumps(alarms, indent=2))
    return right


def check(options: argparse.Namespace, launcher: str, fault: str) -> Iterator[bool]:
    looks = WHILE_IT_RUNS.get(fault, []) + (WITH_NCCL if options.backend == "nccl" else WITH_GLOO).get(fault, [])
    if looks and fault not in LEFT_OUT[launcher]:
        job = Job(options, launcher, fault, timeout=10 * PATIENCE)
        try:
            job.wait_for_fault()
            for look in looks:
                yield is_right(" ".join([job.name, *look.flags]), job.look(look.flags), look.rule, look.mentions)
        finally:
            job.end()
    if fault in AFTERWARDS:
        job = Job(options, launcher, fault, timeout=10)
        try:
            job.process.wait(PATIENCE)
        finally:
            job.end()
        yield is_right(job.name, diagnose([job.busbw, str(job.folder)]), AFTERWARDS[fault])


def main() -> int:
    faults = list(WHILE_IT_RUNS | AFTERWARDS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busbw", required=True, help="the binary")
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--launchers", nargs="+", choices=list(LEFT_OUT), default=list(LEFT_OUT))
    parser.add_argument("--faults", nargs="+", choices=faults, default=faults)
    parser.add_argument("--keep", type=Path, help="a new folder for the logs, dumps and evidence")
    options = parser.parse_args()
    options.busbw = str(Path(shutil.which(options.busbw) or options.busbw).resolve())
    with contextlib.ExitStack() as stack:
        options.keep = (options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        options.keep.mkdir(exist_ok=True)
        results = [
            it for launcher in options.launchers for fault in options.faults for it in check(options, launcher, fault)
        ]
    print(f"{sum(results)} of {len(results)} right")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
