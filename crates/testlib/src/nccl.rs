//! NCCL as of 2.27, which has no alltoall, gather or scatter of its own.

use std::{
    cell::{Cell, RefCell},
    env,
    ffi::{CStr, c_char},
    fs::File,
    io::Write,
    process,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use busbw_bench::data::{DataType, Op};

use crate::{
    collectives::{self, Arithmetic},
    context, export,
    mesh::{self, Mesh},
    profiles::Links,
    raw::{self, Out, leak},
    settings::{self, FAULTS_FROM, afflicts, hang_if},
    stream::Stream,
};

const CUDA_ERROR: i32 = 1;
const SYSTEM_ERROR: i32 = 2;
const REMOTE_ERROR: i32 = 6;

#[repr(C)]
struct UniqueId([u8; 128]);

#[derive(Default)]
struct Communicator {
    mesh: OnceLock<Mesh>,
    has_lost_a_peer: AtomicBool,
    factor: Mutex<f64>,
}

thread_local! {
    static GROUP_DEPTH: Cell<u32> = const { Cell::new(0) };
    /// What waits for the end of the outermost group.
    static DEFERRED: RefCell<Vec<Box<dyn FnOnce()>>> = RefCell::default();
}

fn at_group_end(work: impl FnOnce() + 'static) {
    if GROUP_DEPTH.get() == 0 { work() } else { DEFERRED.with_borrow_mut(|deferred| deferred.push(Box::new(work))) }
}

fn log(line: &str) {
    if let Some(path) = env::var_os("NCCL_DEBUG_FILE") {
        let line = format!("{}:{}:1 [0] NCCL INFO {line}\n", busbw_host::network::host_name(), process::id());
        File::options().append(true).create(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }
}

fn is_p2p_off() -> bool {
    env::var_os("NCCL_P2P_DISABLE").is_some() || !settings::has_p2p()
}

/// Whether ranks on several hosts, as `NCCL_HOSTID` makes them, would talk through their rack's NVLink.
fn uses_rack_links() -> bool {
    let is_allowed = env::var("NCCL_MNNVL_ENABLE").ok().is_none_or(|value| value != "0");
    let has_other_hosts = env::var_os("NCCL_HOSTID").is_some() && env::var("WORLD_SIZE").is_ok_and(|size| size != "1");
    matches!(settings::profile().links, Links::Rack) && is_allowed && has_other_hosts
}

/// Why the library will not start, in its own words.
fn refusal() -> Option<&'static CStr> {
    let reclaims =
        settings::is_on("scratch-reclaim") && env::var("HSA_NO_SCRATCH_RECLAIM").ok().is_none_or(|it| it != "1");
    let lacks_imex = settings::is_on("no-imex") && uses_rack_links();
    let imex = c"MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX configuration";
    reclaims
        .then_some(c"HSA_NO_SCRATCH_RECLAIM=1 must be set to avoid performance degradation")
        .or(lacks_imex.then_some(imex))
}

fn bytes_in(count: usize, kind: usize) -> usize {
    count * DataType::ALL[kind].width() as usize
}

impl Communicator {
    fn ranks(&self) -> usize {
        self.mesh.wait().gpus.len()
    }

    fn arithmetic(&self, kind: i32, op: i32) -> Arithmetic {
        let op = Op::ALL[op as usize];
        Arithmetic {
            data_type: DataType::ALL[kind as usize],
            op,
            factor: (op == Op::Mulsum).then(|| *self.factor.lock().unwrap()),
        }
    }

    /// Queues `work` on `bytes` bytes at `from`, writes its result to `to`, and injects the faults.
    fn queue(
        &'static self,
        stream: &Stream,
        (from, to, bytes): (usize, usize, usize),
        work: impl Fn(&Mesh, &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) {
        let mesh = self.mesh.wait();
        let has = move |fault| bytes >= FAULTS_FROM && afflicts(fault, mesh.gpus[mesh.rank]);
        hang_if(has("call-hang"));
        if has("crash") {
            process::abort();
        }
        if mesh.rank == 0 {
            log(&format!(
                "AllReduce: {bytes} Bytes -> Algo RING proto {}",
                if bytes < 1 << 16 { "LL" } else { "SIMPLE" }
            ));
        }
        // A kernel of one GPU cannot be queued on another's stream.
        assert_eq!(stream.gpu, mesh.gpus[mesh.rank]);
        let start = settings::value("start-ms").filter(|_| stream.is_idle()).unwrap_or(0);
        stream.push(move || {
            thread::sleep(Duration::from_millis(start));
            let has_bad_pair =
                || mesh.gpus.iter().any(|&gpu| afflicts("p2p-hang", gpu) && mesh.gpus.contains(&(gpu + 1)));
            hang_if(has("hang") || (bytes >= FAULTS_FROM && has_bad_pair() && !is_p2p_off()));
            if has("slow") {
                thread::sleep(Duration::from_millis(20));
            }
            let Some(mut result) = work(mesh, raw::bytes(from, bytes)) else {
                self.has_lost_a_peer.store(true, Ordering::SeqCst);
                return hang_if(true);
            };
            result.iter_mut().take(usize::from(has("wrong"))).for_each(|byte| *byte ^= 0x10);
            if !has("stale") {
                raw::bytes(to, result.len()).copy_from_slice(&result);
            }
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(code: i32) -> *const c_char {
    if code == REMOTE_ERROR { c"remote process exited" } else { c"unhandled system error" }.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_communicator: usize) -> *const c_char {
    refusal().unwrap_or_default().as_ptr()
}

type Via = &'static Communicator;

export! {
    ncclGetVersion (code: Out<u32>) { code.set(settings::value("version").unwrap_or(22707)) }
    ncclGetUniqueId (id: usize) {
        let Ok(address) = mesh::start_directory() else { return SYSTEM_ERROR };
        raw::write_text(id, &address.to_string())
    }
    ncclCommInitRank (handle: Out<Via>, ranks: i32, id: UniqueId, rank: i32) {
        let (communicator, Some(gpu)) = (leak(Communicator::default()), context::current()) else { return CUDA_ERROR };
        if refusal().is_some() { return SYSTEM_ERROR; }
        let about = format!("comm {communicator:p} rank {rank} nranks {ranks} cudaDev {gpu} nvmlDev {gpu} busId {:x}000", gpu + 1);
        log(&format!("ncclCommInitRank {about} commId 0x1 - Init START"));
        hang_if(afflicts("init-hang", gpu));
        let directory = raw::text(id.0.as_ptr().expose_provenance()).to_str().unwrap().parse().unwrap();
        let connecting = thread::spawn(move || Mesh::connect(directory, rank as usize, ranks as usize, gpu).unwrap());
        at_group_end(move || {
            assert!(communicator.mesh.set(connecting.join().unwrap()).is_ok());
            log(&format!("ncclCommInitRank {about} commId 0x1 - Init COMPLETE"));
        });
        let (next, transport) = ((rank + 1) % ranks, if is_p2p_off() { "SHM/direct/direct" } else { "P2P/CUMEM" });
        let transport = settings::value("via").unwrap_or(transport.to_owned());
        let transport = if uses_rack_links() { "P2P/MNNVL" } else { &transport };
        log(&format!("Channel 00/0 : {rank}[{rank}] -> {next}[{next}] via {transport}"));
        handle.set(communicator)
    }
    ncclCommGetAsyncError (via: Via, status: Out<i32>) {
        status.set(if via.has_lost_a_peer.load(Ordering::SeqCst) { REMOTE_ERROR } else { 0 })
    }
    ncclGroupStart () { GROUP_DEPTH.set(GROUP_DEPTH.get() + 1) }
    ncclGroupEnd () {
        GROUP_DEPTH.set(GROUP_DEPTH.get() - 1);
        if GROUP_DEPTH.get() == 0 {
            DEFERRED.take().into_iter().for_each(|work| work());
        }
    }
    ncclCommRegister | ncclCommWindowRegister (_via: Via, _address: usize, _bytes: usize, handle: Out<usize>) { handle.set(1) }
    ncclCommDestroy | ncclCommDeregister | ncclCommWindowDeregister | ncclRedOpDestroy () {}
    ncclRedOpCreatePreMulSum (op: Out<i32>, scalar: usize, kind: i32, _residence: i32, via: Via) {
        *via.factor.lock().unwrap() = DataType::ALL[kind as usize].decode(raw::word(scalar) as u64);
        op.set(Op::Mulsum as i32)
    }

    ncclAllReduce (from: usize, to: usize, count: usize, kind: i32, op: i32, via: Via, stream: &Stream) {
        let arithmetic = via.arithmetic(kind, op);
        via.queue(stream, (from, to, bytes_in(count, kind as usize)), move |mesh, input| {
            collectives::all_gather(mesh, &collectives::reduce_scatter(mesh, input, arithmetic)?)
        })
    }
    ncclReduceScatter (from: usize, to: usize, count: usize, kind: i32, op: i32, via: Via, stream: &Stream) {
        let (arithmetic, bytes) = (via.arithmetic(kind, op), bytes_in(count * via.ranks(), kind as usize));
        via.queue(stream, (from, to, bytes), move |mesh, input| collectives::reduce_scatter(mesh, input, arithmetic))
    }
    ncclReduce (from: usize, to: usize, count: usize, kind: i32, op: i32, root: i32, via: Via, stream: &Stream) {
        let (arithmetic, bytes) = (via.arithmetic(kind, op), bytes_in(count, kind as usize));
        via.queue(stream, (from, to, bytes), move |mesh, input| collectives::reduce(mesh, input, arithmetic, root as usize))
    }
    ncclAllGather (from: usize, to: usize, count: usize, kind: i32, via: Via, stream: &Stream) {
        via.queue(stream, (from, to, bytes_in(count, kind as usize)), collectives::all_gather)
    }
    ncclBroadcast (from: usize, to: usize, count: usize, kind: i32, root: i32, via: Via, stream: &Stream) {
        let bytes = bytes_in(count, kind as usize);
        via.queue(stream, (from, to, bytes), move |mesh, input| collectives::broadcast(mesh, input, root as usize))
    }
    ncclSend (from: usize, count: usize, kind: i32, peer: i32, via: Via, stream: &Stream) {
        let bytes = bytes_in(count, kind as usize);
        via.queue(stream, (from, from, bytes), move |mesh, input| mesh.send(peer as usize, input).map(|()| Vec::new()))
    }
    ncclRecv (to: usize, count: usize, kind: i32, peer: i32, via: Via, stream: &'static Stream) {
        // A group's sends go first, so that no order of calls can deadlock.
        at_group_end(move || via.queue(stream, (to, to, bytes_in(count, kind as usize)), move |mesh, _| mesh.receive(peer as usize)))
    }
}
