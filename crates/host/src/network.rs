//! What the kernel says about network interfaces outside `/sys`.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

/// The IP addresses of each interface.
pub fn addresses() -> BTreeMap<String, Vec<IpAddr>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for interface in if_addrs::get_if_addrs().unwrap_or_default() {
        let address = interface.ip();
        found.entry(interface.name).or_default().push(address);
    }
    found
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Raises the limit on open files as far as it goes; the usual 1024 are too few for a large job's hub.
pub fn allow_many_sockets() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, only a job of that size will notice.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

// From Linux's include/uapi/linux/ethtool.h.
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_STRING_SET_INFO: u32 = 0x37;
const STATISTICS_SET: u32 = 1;
const NAME_BYTES: usize = 32;

/// The counters of `ethtool -S` that tell of a port's health, as `name value` lines.
pub fn port_statistics(interface: &str) -> Option<String> {
    let info = ethtool(interface, &[GET_STRING_SET_INFO, 0, 1 << STATISTICS_SET, 0], 4)?;
    let count = u32::from_ne_bytes(*info.first_chunk()?);
    // Kernels before 6.11 ignore the count that we pass, and it grows when queues are added.
    let room = count as usize * 2 + 4096;
    let names = ethtool(interface, &[GET_STRINGS, STATISTICS_SET, count], room * NAME_BYTES)?;
    let values = ethtool(interface, &[GET_STATISTICS, count], room * 8)?;
    let of_health = |name: &str| busbw_model::machine::Nic::bears_on_rdma(name) || name.contains("_pci_signal");
    let lines: Vec<_> = std::iter::zip(names.chunks(NAME_BYTES), values.as_chunks().0)
        .take(count as usize)
        .filter_map(|(name, value)| {
            let name = CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?;
            of_health(name).then(|| format!("{name} {}", u64::from_ne_bytes(*value)))
        })
        .collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// Makes one `SIOCETHTOOL` request, and returns what the kernel wrote after the header.
#[allow(unsafe_code)]
fn ethtool(interface: &str, header: &[u32], reply_bytes: usize) -> Option<Vec<u8>> {
    let mut buffer: Vec<u8> = header.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let header_bytes = buffer.len();
    buffer.resize(header_bytes + reply_bytes, 0);
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
    };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *to = from as libc::c_char;
    }
    let socket = UnixDatagram::unbound().ok()?;
    // SAFETY: the request points at a live buffer with room for the reply that the header asks for.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    (status == 0).then(|| buffer.split_off(header_bytes))
}
