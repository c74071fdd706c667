//! NVML's C interface, as declared in NVIDIA's `nvml.h`. Each call files its answer or its error.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_void},
    ptr,
};

use busbw_stored::nvml::{FABRIC_CLUSTER, Field, NVLINK_STATE_FIELDS, Replies, Reply, XID_EVENTS, key};

const FUNCTION_NOT_FOUND: u32 = 13;
const XID_CRITICAL_EVENT: u64 = 8;
const TEXT_BYTES: usize = 96;
/// `nvmlPciInfo_t` holds 36 bytes of other members, then the bus id as text.
const PCI_INFO_WORDS: usize = 17;
const BUS_ID_WORD: usize = 9;
const PCI_DEVICE_ID_WORD: usize = 7;

/// Calls an NVML function by name, giving `Err` with its code unless it succeeds.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $kind:ty)*) => {{
        // SAFETY: every use spells out the signature that nvml.h gives the function, and passes
        // pointers to live values of at least the size that it writes.
        let code = unsafe {
            $library.handle.get::<unsafe extern "C" fn($($kind),*) -> u32>($name.as_bytes())
                .map_or(FUNCTION_NOT_FOUND, |function| function($($argument),*))
        };
        if code == 0 { Ok(()) } else { Err(code) }
    }};
}

/// An `nvmlDevice_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Device(*mut c_void);

pub(super) struct Library {
    handle: libloading::Library,
    events: *mut c_void,
}

impl Library {
    pub fn load() -> Result<Self, libloading::Error> {
        // SAFETY: this is the driver's own library, whose initialisers are made to be run.
        let handle = unsafe { libloading::Library::new("libnvidia-ml.so.1") }?;
        Ok(Self { handle, events: ptr::null_mut() })
    }

    /// Initialises NVML, and returns what it says of the driver, and the number of GPUs.
    pub fn start(&mut self) -> (Replies, u32) {
        let mut replies = Replies::new();
        let started = call!(self, "nvmlInit_v2");
        file(&mut replies, "nvmlInit_v2", started, || Reply::Number(0));
        if started.is_err() {
            return (replies, 0);
        }
        let (name, mut text) = ("nvmlSystemGetDriverVersion", [0; TEXT_BYTES]);
        let result = call!(self, name, text.as_mut_ptr() => *mut u8, TEXT_BYTES as u32 => u32);
        file(&mut replies, name, result, || text_reply(&text));
        let mut number = 0;
        for name in ["nvmlSystemGetCudaDriverVersion_v2", "nvmlDeviceGetCount_v2"] {
            number = 0;
            let result = call!(self, name, &mut number => *mut u32);
            file(&mut replies, name, result, || Reply::Number(number.into()));
        }
        // Without events, Xids are still found in the kernel log.
        let _ = call!(self, "nvmlEventSetCreate", &mut self.events => *mut *mut c_void);
        (replies, number)
    }

    /// Gets a GPU's handle, and subscribes to its Xids.
    pub fn open(&self, index: u32) -> (Replies, Option<Device>) {
        let (name, mut device) = ("nvmlDeviceGetHandleByIndex_v2", Device(ptr::null_mut()));
        if let Err(error) = call!(self, name, index => u32, &mut device => *mut Device) {
            return (Replies::from([(name.into(), Reply::Failed { error })]), None);
        }
        if !self.events.is_null() {
            let _ = call!(self, "nvmlDeviceRegisterEvents",
                device => Device, XID_CRITICAL_EVENT => u64, self.events => *mut c_void);
        }
        (Replies::new(), Some(device))
    }

    /// The Xids announced since the last call.
    pub fn drain_xids(&self) -> Vec<(Device, u64)> {
        let next = || {
            // `nvmlEventData_t`: device, event type, Xid, and two instance ids.
            let mut event = [0_u64; 4];
            call!(self, XID_EVENTS, self.events => *mut c_void, &mut event => *mut [u64; 4], 0 => u32)
                .ok()
                .map(|()| (Device(event[0] as *mut c_void), event[2]))
        };
        let most = if self.events.is_null() { 0 } else { 256 };
        std::iter::from_fn(next).take(most).collect()
    }
}

/// An `nvmlFieldValue_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct FieldValue {
    id: u32,
    scope: u32,
    times: [i64; 2],
    kind: u32,
    code: u32,
    value: u64,
}

impl FieldValue {
    /// The value, of which only as many bytes are written as its type has.
    fn number(&self) -> u64 {
        match self.kind {
            0 => f64::from_bits(self.value) as u64,
            1 | 5 => self.value & u64::from(u32::MAX),
            6 => self.value & u64::from(u16::MAX),
            _ => self.value,
        }
    }
}

/// Asks about one GPU and files the answers.
pub(super) struct Recorder<'a> {
    library: &'a Library,
    device: Device,
    replies: &'a mut Replies,
}

impl<'a> Recorder<'a> {
    pub fn new(library: &'a Library, device: Device, replies: &'a mut Replies) -> Self {
        Self { library, device, replies }
    }

    /// Makes a call of the form `(device, T*)`.
    fn get<T>(&mut self, name: &str, mut value: T, reply: impl FnOnce(T) -> Reply) -> bool {
        let result = call!(self.library, name, self.device => Device, &mut value => *mut T);
        file(self.replies, name, result, || reply(value));
        result.is_ok()
    }

    /// Makes a call of the form `(device, unsigned, T*)`.
    fn get_at<T>(&mut self, name: &str, index: u32, mut value: T, reply: impl FnOnce(T) -> Reply) {
        let result = call!(self.library, name, self.device => Device, index => u32, &mut value => *mut T);
        file(self.replies, &key(name, &[index]), result, || reply(value));
    }

    pub fn number(&mut self, name: &str) {
        self.get(name, 0_u32, |number| Reply::Number(number.into()));
    }

    pub fn indexed_number(&mut self, name: &str, index: u32) {
        self.get_at(name, index, 0_u32, |number| Reply::Number(number.into()));
    }

    pub fn text(&mut self, name: &str) {
        let mut text = [0; TEXT_BYTES];
        let result = call!(self.library, name,
            self.device => Device, text.as_mut_ptr() => *mut u8, TEXT_BYTES as u32 => u32);
        file(self.replies, name, result, || text_reply(&text));
    }

    pub fn pair(&mut self, name: &str) {
        let (mut first, mut second) = (0, 0);
        let result = call!(self.library, name,
            self.device => Device, &mut first => *mut u32, &mut second => *mut u32);
        file(self.replies, name, result, || numbers_reply(&[first, second]));
    }

    /// Total, free and used bytes.
    pub fn memory(&mut self, name: &str) {
        self.get(name, [0_u64; 3], |bytes| Reply::Numbers(bytes.into()));
    }

    /// Percent of the time that kernels ran, and that memory was in use.
    pub fn utilization(&mut self) {
        self.get("nvmlDeviceGetUtilizationRates", [0; 2], |rates| numbers_reply(&rates));
    }

    pub fn clock_reasons(&mut self) {
        if !self.get("nvmlDeviceGetCurrentClocksEventReasons", 0, Reply::Number) {
            self.get("nvmlDeviceGetCurrentClocksThrottleReasons", 0, Reply::Number);
        }
    }

    pub fn pci_info(&mut self) {
        let mut ids = None;
        self.get("nvmlDeviceGetPciInfo_v3", [0; PCI_INFO_WORDS], |info| {
            ids = Some(Reply::Number(info[PCI_DEVICE_ID_WORD].into()));
            bus_id_reply(info)
        });
        self.replies.extend(ids.map(|ids| ("nvmlDeviceGetPciInfo_v3.pciDeviceId".into(), ids)));
    }

    pub fn remote_pci_info(&mut self, link: u32) {
        self.get_at("nvmlDeviceGetNvLinkRemotePciInfo_v2", link, [0; PCI_INFO_WORDS], bus_id_reply);
    }

    /// State, status, clique and, where the driver has it, the health mask; and beside them the cluster.
    pub fn fabric_info(&mut self) {
        const VERSION_2: u32 = 0x0200_0024;
        let (mut versioned, mut cluster) = ([0; 9], None);
        versioned[0] = VERSION_2;
        let reply = |info: [u32; 9]| {
            cluster = uuid_reply(&info[1..5]);
            numbers_reply(&[info[7] & 0xff, info[5], info[6], info[8]])
        };
        if !self.get("nvmlDeviceGetGpuFabricInfoV", versioned, reply) {
            self.get("nvmlDeviceGetGpuFabricInfo", [0; 9], |info: [u32; 9]| {
                cluster = uuid_reply(&info[..4]);
                numbers_reply(&[info[6] & 0xff, info[4], info[5]])
            });
        }
        self.replies.extend(cluster.map(|uuid| (FABRIC_CLUSTER.into(), uuid)));
    }

    /// The ids of the processes that compute on the GPU.
    pub fn processes(&mut self) {
        const MOST: usize = 256;
        // `nvmlProcessInfo_v2_t` is six words, of which the first is the process id.
        let mut list = [[0_u64; 3]; MOST];
        let (name, mut count) = ("nvmlDeviceGetComputeRunningProcesses_v2", MOST as u32);
        let result = call!(self.library, name,
            self.device => Device, &mut count => *mut u32, list.as_mut_ptr() => *mut [u64; 3]);
        let ids = list.iter().take(count as usize).map(|entry| entry[0] & u64::from(u32::MAX));
        file(self.replies, name, result, || Reply::Numbers(ids.collect()));
    }

    /// Asks how the GPU at `index` is reached, and whether it can be read and written.
    pub fn peer(&mut self, index: u32, peer: Device) {
        if peer == self.device {
            return;
        }
        let (name, mut number) = ("nvmlDeviceGetTopologyCommonAncestor", 0);
        let result = call!(self.library, name,
            self.device => Device, peer => Device, &mut number => *mut u32);
        file(self.replies, &key(name, &[index]), result, || Reply::Number(number.into()));
        for access in [0, 1] {
            let name = "nvmlDeviceGetP2PStatus";
            let result = call!(self.library, name,
                self.device => Device, peer => Device, access => u32, &mut number => *mut u32);
            file(self.replies, &key(name, &[index, access]), result, || Reply::Number(number.into()));
        }
    }

    /// Whether the driver knows a link of this number, active or not.
    pub fn has_link(&self, link: u32) -> bool {
        let mut state = 0;
        call!(self.library, "nvmlDeviceGetNvLinkState",
            self.device => Device, link => u32, &mut state => *mut u32)
        .is_ok()
            || self.field_values(NVLINK_STATE_FIELDS, link).iter().all(|value| value.code == 0)
    }

    /// Replays, recoveries, flit CRC errors and data CRC errors.
    pub fn link_error_counters(&mut self, link: u32) {
        let (name, mut count) = ("nvmlDeviceGetNvLinkErrorCounter", 0);
        for kind in 0..4 {
            let result = call!(self.library, name,
                self.device => Device, link => u32, kind => u32, &mut count => *mut u64);
            file(self.replies, &key(name, &[link, kind]), result, || Reply::Number(count));
        }
    }

    /// Files `fields` of the GPU or of one link, and returns how many the driver has.
    /// A link's unsupported fields are left out, since each generation lacks most of them.
    pub fn fields(&mut self, fields: &[Field], link: Option<u32>) -> usize {
        let values = self.field_values(fields, link.unwrap_or(0));
        for ((name, _), value) in fields.iter().zip(&values) {
            let result = if value.code == 0 { Ok(()) } else { Err(value.code) };
            let name = match link {
                Some(_) if result.is_err() => continue,
                Some(link) => key(name, &[link]),
                None => (*name).to_owned(),
            };
            file(self.replies, &name, result, || Reply::Number(value.number()));
        }
        values.iter().filter(|value| value.code == 0).count()
    }

    fn field_values(&self, fields: &[Field], scope: u32) -> Vec<FieldValue> {
        let blank = |&(_, id): &Field| FieldValue { id, scope, ..FieldValue::default() };
        let mut values: Vec<_> = fields.iter().map(blank).collect();
        if let Err(code) = call!(self.library, "nvmlDeviceGetFieldValues",
            self.device => Device, values.len() as i32 => i32, values.as_mut_ptr() => *mut FieldValue)
        {
            values.iter_mut().for_each(|value| value.code = code);
        }
        values
    }

    /// Files this GPU's share of `events`.
    pub fn xids(&mut self, events: &[(Device, u64)]) {
        let own = events.iter().filter(|(device, _)| *device == self.device);
        let codes: Vec<_> = own.map(|&(_, code)| code).collect();
        if !codes.is_empty() {
            self.replies.insert(XID_EVENTS.into(), Reply::Numbers(codes));
        }
    }
}

fn file(replies: &mut Replies, name: &str, result: Result<(), u32>, reply: impl FnOnce() -> Reply) {
    replies.insert(name.into(), result.map_or_else(|error| Reply::Failed { error }, |()| reply()));
}

fn text_reply(bytes: &[u8]) -> Reply {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    Reply::Text(text.to_string_lossy().into_owned())
}

fn numbers_reply(numbers: &[u32]) -> Reply {
    Reply::Numbers(numbers.iter().map(|&number| number.into()).collect())
}

/// As nvidia-smi prints it.
fn uuid_reply(words: &[u32]) -> Option<Reply> {
    let hex: String = words.iter().map(|word| format!("{:08x}", u32::from_be(*word))).collect();
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
    words.iter().any(|&word| word != 0).then(|| Reply::Text(groups.join("-")))
}

fn bus_id_reply(info: [u32; PCI_INFO_WORDS]) -> Reply {
    let bytes: Vec<_> = info[BUS_ID_WORD..].iter().flat_map(|word| word.to_ne_bytes()).collect();
    text_reply(&bytes)
}
