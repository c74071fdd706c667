//! Times the reading and the diagnosis of profiler traces, beside Python's `json.load` of the same files.
//!
//! The traces are synthetic. For each kernel they hold an operator, a launch and two flow events, as PyTorch's do.

#![expect(clippy::print_stdout, reason = "a benchmark's result is what it prints")]

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
    process::Command,
};

use busbw_diagnose::doctor::{Policy, diagnose};
use busbw_ingest::Ingest;

const RANKS: u64 = 4;
const STEPS: u64 = 5;
const LOAD: &str = "import json, resource, sys
for path in sys.argv[1:]: json.load(open(path))
usage = resource.getrusage(resource.RUSAGE_SELF)
print(f'{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss >> 10} MiB', end='')";

fn main() -> io::Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("traces");
    fs::create_dir_all(&folder)?;
    let paths: Vec<_> = (0..RANKS).map(|rank| folder.join(format!("rank{rank}.json"))).collect();
    println!("| Traces | busbw | json.load |\n|---|--:|--:|");
    for kernels in [4000, 40_000] {
        (0..).zip(&paths).try_for_each(|(rank, path)| write_trace(path, rank, kernels))?;
        let start = cpu_seconds()?;
        let mut ingest = Ingest::default();
        paths.iter().try_for_each(|path| File::open(path).map(|file| ingest.read("trace", file)))?;
        assert_eq!(diagnose(&ingest.finish(), &Policy::default()).findings[0].accused_ranks(), [1]);
        let (seconds, size) = (cpu_seconds()? - start, fs::metadata(&paths[0])?.len() >> 20);
        let status = fs::read_to_string("/proc/self/status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
        let python = Command::new("python3").args(["-c", LOAD]).args(&paths).output()?.stdout;
        println!("| {RANKS} of {size} MiB | {seconds:.2} s, {peak} | {} |", String::from_utf8_lossy(&python));
    }
    println!("The last traces stay in {}, for timing other tools.", folder.display());
    Ok(())
}

fn cpu_seconds() -> io::Result<f64> {
    let statistics = fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(statistics.split(' ').next().and_then(|nanoseconds| nanoseconds.parse().ok()).unwrap_or(f64::NAN) / 1e9)
}

/// Every hundredth kernel is an all-reduce. Rank 1's other kernels take a tenth longer.
fn write_trace(path: &Path, rank: u64, kernels: u64) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    write!(file, "{{\n  \"schemaVersion\": 1,\n  \"distributedInfo\": {{\"backend\": \"nccl\", \"rank\": {rank}, ")?;
    writeln!(file, "\"world_size\": {RANKS}}},\n  \"traceEvents\": [")?;
    let mut event = |category: &str, name: &str, pid: u64, start: u64, length: u64, arguments: &str| {
        writeln!(
            file,
            "  {{\n    \"ph\": \"X\", \"cat\": \"{category}\", \"name\": \"{name}\", \"pid\": {pid}, \"tid\": 7,\n    \
             \"ts\": {start}.125, \"dur\": {length}.000,\n    \"args\": {{\n      {arguments}\n    }}\n  }},"
        )
    };
    let (work, mut now) = (if rank == 1 { 110 } else { 100 }, 6_000_000_000_000);
    for step in 0..STEPS {
        event(
            "user_annotation",
            &format!("ProfilerStep#{step}"),
            900,
            now,
            kernels / 100 * 12_000,
            "\"External id\": 0",
        )?;
        for id in step * kernels + 1..=(step + 1) * kernels {
            let ids = format!("\"External id\": {id}, \"correlation\": {id}");
            let shapes = "\"Input type\": [\"float\", \"float\"], \"Input Dims\": [[64, 4096], [4096, 4096]]";
            event("cpu_op", "aten::mm", 900, now, 9, &format!("\"External id\": {id}, {shapes}"))?;
            event("cuda_runtime", "cudaLaunchKernel", 900, now + 1, 5, &format!("{ids}, \"cbid\": 211"))?;
            let launch = "\"device\": 0, \"stream\": 7, \"registers per thread\": 168, \"grid\": [132, 1, 1], \"block\": [384, 1, 1]";
            let call = ", \"Collective name\": \"allreduce\", \"In msg nelems\": 6553600, \"Out msg nelems\": 6553600, \
                        \"dtype\": \"Float\", \"Group size\": 4, \"Process Group Name\": \"0\"";
            let (name, length, call) = match id % 100 {
                0 => (
                    "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
                    12_000 - 99 * work,
                    call,
                ),
                _ => ("sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32_warpgroupsize1x1x1", work, ""),
            };
            event("kernel", name, 0, now, length, &format!("{ids}, {launch}{call}"))?;
            event("ac2g", "ac2g", 900, now + 1, 0, "")?;
            event("ac2g", "ac2g", 0, now, 0, "")?;
            now += length;
        }
    }
    writeln!(
        file,
        "  {{\"name\": \"Record Window End\", \"ph\": \"i\", \"s\": \"g\", \"pid\": \"\", \"tid\": \"\", \"ts\": {now}}}\n  ]\n}}"
    )?;
    file.flush()
}
