//! All output here is synthetic.

use busbw_model::{
    Machine,
    machine::{LinkLayer, PortState},
};

use crate::read_text;

fn only_host(paste: &str) -> Machine {
    let mut hosts = read_text("paste", paste).hosts;
    assert_eq!(hosts.len(), 1, "{hosts:?}");
    hosts.remove(0)
}

fn ibstat(card: u8) -> String {
    format!(
        "CA 'mlx5_0'\n\tSystem image GUID: 0x0{card}\n\tPort 1:\n\t\tState: Active\n\t\tRate: 200\n\t\tLink layer: InfiniBand\n"
    )
}

#[test]
fn three_tools_give_the_same_port() {
    let ibstatus = "Infiniband device 'mlx5_0' port 1 status:\n state: 4: ACTIVE\n rate: 200 Gb/sec (4X HDR)\n link_layer: InfiniBand";
    let devinfo = "hca_id: mlx5_0\n port: 1\n state: PORT_ACTIVE (4)\n link_layer: InfiniBand\n active_width: 4X (2)\n active_speed: 50.0 Gbps (64)";
    for paste in [&ibstat(1), ibstatus, devinfo] {
        let host = only_host(paste);
        let [nic] = &host.nics[..] else { panic!("{paste}") };
        assert_eq!((&*nic.name, nic.port, nic.rate.value().unwrap().0), ("mlx5_0", Some(1), 200.0));
        assert_eq!((nic.state.value(), nic.link_layer.value()), (Some(PortState::Active), Some(LinkLayer::InfiniBand)));
    }
}

#[test]
fn two_machines_listings_are_not_fused() {
    assert_eq!(read_text("paste", &(ibstat(1) + &ibstat(2))).hosts.len(), 2);
    assert_eq!(read_text("paste", &(ibstat(1) + &ibstat(1))).hosts.len(), 1);
}

#[test]
fn one_line_tools_join_on_the_port() {
    let host = only_host(
        "mlx5_0 port 1 ==> eth2 (Down)
         link mlx5_0/1 state ACTIVE physical_state LINK_UP netdev eth2
         mlx5_0  1  3  0000:0000:0000:0000:0000:ffff:c000:0201  192.0.2.1  v2  eth2
         $ ip addr
         4: eth2: <BROADCAST,UP,LOWER_UP> mtu 9000 qdisc mq state UP
             inet 192.0.2.1/24 scope global eth2",
    );
    let [nic] = &host.nics[..] else { panic!("{:?}", host.nics) };
    assert_eq!((nic.state.value(), nic.interface_mtu.value()), (Some(PortState::Active), Some(9000)));
    assert_eq!(nic.gids[&3].value().unwrap().address.to_ipv4_mapped().map(Into::into), nic.addresses.first().copied());
}

#[test]
fn perftest_is_judged_by_its_large_messages() {
    let host = only_host(
        "RDMA_Write BW Test\nDual-port : OFF  Device : mlx5_2
         #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n2 1000 0.05 0.05 3.1\n65536 1000 97.0 96.00 0.2",
    );
    assert_eq!(host.link_tests.iter().map(|test| test.bandwidth.unwrap().0).collect::<Vec<_>>(), [12.0]);
}
