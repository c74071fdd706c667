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
fn two_readings_of_a_counter_give_its_growth() {
    let reading =
        |count| format!("# Port counters: Lid 5 port 1 (CapMask: 0x5A00)\nSymbolErrorCounter:......{count}\n");
    let evidence = read_text("paste", &(reading(3) + &reading(10)));
    assert_eq!(evidence.fabric.ports["LID 5 port 1"].counters["symbol_error"].growth(), Some(7));
}

#[test]
fn mlxlink_tells_what_the_link_could_do() {
    let host = only_host(
        "$ mlxlink -d mlx5_0\nOperational Info\nState : Active\nSpeed : IB-EDR\nWidth : 4x
         Enabled Link Speed : 0x75 (HDR,EDR,SDR)\nSupported Cable Speed : 0xf5 (NDR,HDR,EDR)\nEffective Physical BER : 2E-9",
    );
    let nic = &host.nics[0];
    assert_eq!([&nic.rate, &nic.supported_rate].map(|rate| rate.value().unwrap().0), [100.0, 200.0]);
    assert_eq!(nic.bit_error_rate.value(), Some(2e-9));
}

#[test]
fn mlxlink_s_port_is_down_until_it_is_active() {
    for state in ["Polling", "Physical LinkUp", "Close port", "Signal detect"] {
        let host = only_host(&format!("$ mlxlink -d mlx5_0\nOperational Info\nState    : {state}\nSpeed    : N/A"));
        assert_eq!(host.nics[0].state.value(), Some(PortState::Down), "{state}");
    }
}

#[test]
fn perftest_is_judged_by_its_large_messages() {
    let host = only_host(
        "RDMA_Write BW Test\nDual-port : OFF  Device : mlx5_2
         #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n2 1000 0.05 0.05 3.1\n65536 1000 97.0 96.00 0.2",
    );
    assert_eq!(host.link_tests.iter().map(|test| test.bandwidth.unwrap().0).collect::<Vec<_>>(), [12.0]);
}

#[test]
fn both_forms_of_ibnetdiscover_give_each_cable_once() {
    let plain = "Switch 40 \"S-0a\" # \"leaf\" lid 1\n[7] \"H-0b\"[1](b) # \"n1 mlx5_0\" lid 2 4xHDR
        Ca 1 \"H-0b\" # \"n1 mlx5_0\"\n[1](b) \"S-0a\"[7] # lid 2 lmc 0 \"leaf\" lid 1 4xHDR";
    let ports = "CA 2 1 0x0b 4x HDR - SW 1 7 0x0a ( 'n1 mlx5_0' - 'leaf' )\nSW 1 8 0x0a 4x SDR 'leaf'";
    let cables = |paste| {
        read_text("paste", paste)
            .fabric
            .cables
            .into_iter()
            .map(|cable| (cable.ends, cable.rate.value()))
            .collect::<Vec<_>>()
    };
    assert_eq!(cables(plain), cables(ports));
    assert_eq!(cables(plain).iter().map(|(_, rate)| rate.unwrap().0).collect::<Vec<_>>(), [200.0]);
}
