//! The command lines of perftest's `ib_write_bw`.

use std::net::SocketAddr;

use busbw_model::{
    Machine,
    catalog::is_efa,
    machine::{Gpu, Nic},
};

use super::steps::words;

pub fn find() -> Vec<String> {
    words(["sh", "-c", "command -v ib_write_bw"])
}

/// Listens on the port of `address`. Its client needs all of these flags too.
pub fn server(host: &Machine, nic: &Nic, address: SocketAddr) -> Vec<String> {
    let fixed = "timeout 30 ib_write_bw -F --report_gbits -s 1048576 -q 4 -D 3";
    // EFA has no reliable connections.
    let needs_datagrams = nic.bus_id.and_then(|bus_id| host.pci.get(bus_id)?.id.value()).is_some_and(is_efa);
    let optional = [address.is_ipv6().then_some("--ipv6-addr"), needs_datagrams.then_some("--connection=SRD")];
    let own = vec![format!("--ib-dev={}", nic.name), format!("--port={}", address.port())];
    [words(fixed.split(' ').chain(optional.into_iter().flatten())), own].concat()
}

/// Writes to a [`server`] out of host memory, or out of a GPU's.
pub fn client(host: &Machine, nic: &Nic, address: SocketAddr, gpu: Option<&Gpu>) -> Result<Vec<String>, String> {
    let memory =
        gpu.map(|gpu| gpu_flags(host, gpu).ok_or("the capture does not tell which GPU is meant")).transpose()?;
    Ok([server(host, nic, address), memory.unwrap_or_default(), vec![address.ip().to_string()]].concat())
}

/// Neither CUDA nor ROCm counts GPUs in the order of the bus.
fn gpu_flags(host: &Machine, gpu: &Gpu) -> Option<Vec<String>> {
    if gpu.is_amd() {
        return Some(vec![format!("--use_rocm={}", gpu.rocm_index?)]);
    }
    let by_dma_buf = (!host.has_peer_memory()).then(|| "--use_cuda_dmabuf".to_owned());
    Some([format!("--use_cuda_bus_id={}", gpu.bus_id?)].into_iter().chain(by_dma_buf).collect())
}

#[cfg(test)]
mod tests {
    use busbw_model::{Fact, PciId, Source, machine::GpuVendor};

    use super::*;

    #[test]
    fn the_flags_fit_the_adapter_the_address_and_the_gpu() {
        let (bus_id, source) = ("0000:1a:00.0".parse().unwrap(), Source::default());
        let (mut host, nic) = (Machine::default(), Nic { name: "n".into(), bus_id: Some(bus_id), ..Nic::default() });
        let nvidia = Gpu { bus_id: "0000:18:00.0".parse().ok(), ..Gpu::default() };
        let amd = Gpu { vendor: Some(GpuVendor::Amd), index: Some(0), rocm_index: Some(3), ..Gpu::default() };
        let flags = |host: &Machine, address: &str, gpu| {
            let line = client(host, &nic, address.parse().unwrap(), gpu).unwrap().join(" ");
            line.split_once("-D 3 ").unwrap().1.replace("--ib-dev=n --port=7 ", "")
        };
        assert_eq!(flags(&host, "[::1]:7", None), "--ipv6-addr ::1");
        assert_eq!(flags(&host, "127.0.0.1:7", Some(&amd)), "--use_rocm=3 127.0.0.1");
        assert_eq!(
            flags(&host, "127.0.0.1:7", Some(&nvidia)),
            "--use_cuda_bus_id=0000:18:00.0 --use_cuda_dmabuf 127.0.0.1"
        );
        host.software.modules.insert("nvidia_peermem".into(), source.clone());
        host.pci.entry(bus_id, &source).id = Fact::new(PciId::new(0x1d0f, 0xefa1), &source);
        assert_eq!(
            flags(&host, "127.0.0.1:7", Some(&nvidia)),
            "--connection=SRD --use_cuda_bus_id=0000:18:00.0 127.0.0.1"
        );
    }
}
