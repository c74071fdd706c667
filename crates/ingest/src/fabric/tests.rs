//! All output here is synthetic.

use busbw_model::{
    Cluster, LineRate,
    fabric::Fabric,
    machine::{Nic, PortState, Trust},
};
use itertools::Itertools;

use crate::{Ingest, read_text};

const DISCOVERY: &str = "Switch\t40 \"S-0a\"\t# \"MF0;leaf:MQM8700/U1\" enhanced port 0 lid 1 lmc 0
    [7]\t\"H-0b\"[1](0c) \t# \"n1 mlx5_0\" lid 2 4xHDR
    Ca\t1 \"H-0b\"\t# \"n1 mlx5_0\"
    [1](0c) \t\"S-0a\"[7]\t# lid 2 lmc 0 \"MF0;leaf:MQM8700/U1\" lid 1 4xHDR\n";
const PORTS: &str =
    "CA 2 1 0x0c 4x HDR - SW 1 7 0x0a ( 'n1 mlx5_0' - 'MF0;leaf:MQM8700/U1' )\nSW 1 8 0x0a 4x SDR 'leaf'\n";
const LINKS: &str = "CA: n1 mlx5_0:
      0x0c  2  1[  ] ==( 4X  53.125 Gbps Active/  LinkUp)==>  1  7[  ] \"MF0;leaf:MQM8700/U1\" ( )
    Switch: 0x0a MF0;leaf:MQM8700/U1:
      1  7[  ] ==( 4X  53.125 Gbps Active/  LinkUp)==>  2  1[  ] \"n1 mlx5_0\" (Could be 12X )
      1  8[  ] ==(                Down/ Polling)==>       [  ] \"\" ( )\n";
const LINES: &str = "0x0a \"  MF0;leaf:MQM8700/U1\"  1  7[  ] ==( 4X  53.125 Gbps Active/  LinkUp)==>  0x0c  2  1[  ] \"n1 mlx5_0\" ( )\n";

fn read(texts: &[&str]) -> Cluster {
    let mut ingest = Ingest::default();
    texts.iter().enumerate().for_each(|(at, text)| ingest.read(&format!("file{at}"), text.as_bytes()));
    ingest.finish()
}

fn cables(fabric: &Fabric) -> Vec<String> {
    let words =
        |(id, _)| format!("{} {:?}", fabric.ends(id).iter().join(" - "), fabric[id].speed.map(|it| it.rate().0));
    fabric.each_cable().map(words).collect()
}

fn only_port(paste: &str) -> Nic {
    let mut cluster = read_text("paste", paste);
    let on_hosts = cluster.hosts.iter_mut().flat_map(|host| host.nics.drain(..));
    on_hosts.chain(cluster.fabric.details.into_values()).exactly_one().unwrap_or_else(|_| panic!("{paste}"))
}

#[test]
fn every_tool_and_any_two_of_them_give_the_one_cable() {
    let without_manager = LINKS.replace("  2  1[", "  0  1[").replace("  1  7[", "  0  7[");
    for texts in [DISCOVERY, PORTS, LINKS, LINES, &without_manager].into_iter().combinations_with_replacement(2) {
        assert_eq!(cables(&read(&texts).fabric), ["n1 mlx5_0 - leaf port 7 Some(200.0)"], "{texts:?}");
    }
}

#[test]
fn a_long_listing_reads_the_same_behind_a_prefix_or_between_commands() {
    let quoted: String = LINKS.lines().map(|line| format!("> {line}\r\n")).collect();
    let among_others =
        format!("me@n1:~$ iblinkinfo\n{LINKS}me@n1:~$ ibstat\nCA 'mlx5_0'\n\tPort 1:\n\t\tState: Active\n");
    for paste in [&quoted, &among_others] {
        assert_eq!(cables(&read_text("paste", paste).fabric), cables(&read_text("paste", LINKS).fabric));
    }
    assert_eq!(read_text("paste", &among_others).fabric.nics.len(), 1);
}

#[test]
fn nodes_with_their_maker_s_name_go_by_their_guids() {
    let map = DISCOVERY
        .replace("MF0;leaf:MQM8700/U1", "Quantum Mellanox Technologies")
        .replace("n1 mlx5_0", "MT4123 ConnectX6 Mellanox Technologies");
    let two = map.clone() + &map.replace("-0", "-1").replace("(0", "(1");
    assert_eq!(
        cables(&read_text("map", &two).fabric)[1],
        "adapter 0x000000000000001b port 1 - switch 0x000000000000001a port 7 Some(200.0)"
    );
}

#[test]
fn an_adapter_joins_its_host_s_port_by_guid_whatever_it_is_called() {
    let ibstat = "me@n1:~$ ibstat\nCA 'ibp7s0'\n\tNode GUID: 0x000000000000000b\n\tPort 1:\n\t\tState: Active\n";
    let cluster = read(&[&DISCOVERY.replace("mlx5_0", "HCA-1"), ibstat]);
    let (host, at) = cluster.fabric.nics[&cluster.fabric.cables[0].ends[0]];
    assert_eq!(cluster[host].nics[at].name, "ibp7s0");
}

#[test]
fn counters_reach_the_cable_and_know_their_times_and_widths() {
    let sweep = |minute, counts| {
        format!(
            "$ date\nMon Mar  2 08:0{minute}:00 PM CET 2026\n$ ibqueryerrors\nErrors for \"n1 mlx5_0\"\n GUID 0xc port 1: {counts}\n## Summary: 2 nodes checked\n## 2 ports checked\n"
        )
    };
    let later = sweep(5, "[SymbolErrorCounter == 65535] [PortRcvErrors == 65535 (63.999K)]");
    let fabric = read(&[DISCOVERY, &later, &sweep(0, "[SymbolErrorCounter == 35]")]).fabric;
    let series = fabric.counts_at(fabric.cables[0].ends[0]).map(|counts| fabric.counter(counts).unwrap());
    let told = series.map(|it| (it.growth(), it.span().map(|span| span.as_secs()), it.is_stuck())).collect_vec();
    assert_eq!(told, [(Some(65500), Some(300), true), (Some(65535), Some(300), false)]);
}

#[test]
fn only_a_whole_sweep_of_the_same_fabric_implies_zeros() {
    let counted = "GUID 0xa port 7: [SymbolErrorCounter == 500]\n## Summary: 9 nodes checked\n## 40 ports checked\n";
    let growth = |other: &str| {
        let fabric = read(&[counted, other]).fabric;
        fabric.counter(fabric.counts.chunk_by(|a, b| a.port == b.port).next().unwrap()).unwrap().growth()
    };
    let clean = "## Summary: 9 nodes checked\n## 40 ports checked\n";
    assert_eq!(growth(clean), Some(500));
    assert_eq!(growth(&format!("{clean}## Thresholds: [SymbolErrorCounter = 100]")), Some(400));
    for other in [
        &clean.replace("40", "4"),
        &format!("{clean}## Suppressed: SymbolErrorCounter"),
        &format!("{clean}## 3 PMA query failures"),
        "",
    ] {
        assert_eq!(growth(other), None, "{other}");
    }
}

#[test]
fn two_readings_of_perfquery_give_a_growth() {
    let reading =
        |count| format!("# Port counters: Lid 5 port 1 (CapMask: 0x5A00)\nSymbolErrorCounter:......{count}\n");
    let port = only_port(&(reading(3) + &reading(10)));
    assert_eq!((&*port.name, port.counters["symbol_error"].growth()), ("LID 5 port 1", Some(7)));
}

#[test]
fn ibdiagnet_s_names_find_the_map_s_ports() {
    let log = "-I- Discovering ... 2 nodes\n-E- n1/U1/P1 - \"symbol_error_counter\" increased during the run (difference value=17,difference allowed threshold=1)
        -E- lid=0x0001 dev=54000 leaf/U1/P7\n Performance Monitor counter : Value\n link_down_counter : 255 (overflow)";
    let fabric = read(&[DISCOVERY, log]).fabric;
    let [host, switch] =
        fabric.cables[0].ends.map(|end| fabric.counter(fabric.counts_at(end).next().unwrap()).unwrap());
    assert_eq!((host.growth(), switch.is_stuck()), (Some(17), true));
    assert!(read_text("log", "-E- Failed to open device\n").inputs.is_empty());
}

#[test]
fn a_plan_is_found_by_its_heading_however_a_spreadsheet_saved_it() {
    for plan in [
        "#StartDevice,StartPort,EndDevice,EndPort,LinkType\nn1,mlx5_0,leaf,7, Data",
        "\u{feff},rack #,#Fields:StartDevice,StartPort,StartDeviceLocation,EndDevice,EndPort,,\n,R1,n1,mlx5_0,A4,leaf,7,,x",
        "\"Host\";\"HCA\";\"Leaf switch\";\"Switch port\"\r\n\"n1\";\"mlx5_0\";\"leaf\";\"7\"\r\n;;;\r\n",
        "src\tdst\tsrc_port\tdst_port\nn1\tleaf\tmlx5_0\t7",
        "node1,node2,port1,port2\nn1,leaf,mlx5_0,7",
        "sep=;\nSource;Source Port;Target;Target Port\nn1;mlx5_0;leaf;7",
        "ID,Device A,Termination A,Device B,Termination B\n4,n1,mlx5_0,leaf,7",
        "side_a_device,side_a_type,side_a_name,side_b_device,side_b_type,side_b_name\nn1,x,mlx5_0,leaf,x,7",
        "| Device | Port | Peer | Peer port |\n|---|---|---|---|\n| n1 | mlx5_0 | leaf | 7 |",
        "n1,mlx5_0,leaf,7",
        "from,to\nn1:mlx5_0,leaf:7",
        "device1,port1,device2,port2\nn1,mlx5_0,leaf,7\nn1,mlx5_1,spare,",
    ] {
        let rows = read_text("plan.csv", plan).fabric.plan;
        let words = rows.iter().flat_map(|row| &row.ends).map(|end| format!("{} {}", end.device, end.port)).join(" ");
        assert_eq!(words, "n1 mlx5_0 leaf 7", "{plan}");
    }
    for other in ["n1,8,h100,80", "n1,mlx5_0,Active,200 Gb/s", "leaf1,12"] {
        assert!(read_text("table.csv", other).fabric.plan.is_empty(), "{other}");
    }
    let rows =
        "host,port,switch,port\nnode1,port1,leaf1,port1\nnode2,port1,leaf2,port2\n,port2,leaf2,port3\nnode3,,leaf1,4";
    let cluster = read_text("plan.csv", rows);
    assert_eq!((cluster.fabric.plan.len(), &*cluster.fabric.plan[2].ends[0].device), (3, "node2"));
    assert!(cluster.problems[0].message.starts_with("line 5 "));
}

#[test]
fn each_form_of_lldpctl_gives_the_switch_s_port() {
    for paste in [
        "Interface:    eth2, via: LLDP, RID: 1\n  Chassis:\n    SysName:      tor1\n  Port:\n    PortID:       ifname swp7",
        "lldp.eth2.via=LLDP\nlldp.eth2.chassis.name=tor1\nlldp.eth2.port.local=512\nlldp.eth2.port.descr=swp7",
        r#"{"lldp": {"interface": {"eth2": {"via": "LLDP", "chassis": {"tor1": {"id": {}}}, "port": {"id": {"type": "ifname", "value": "swp7"}}}}}}"#,
        r#"{"lldp": [{"interface": [{"name": "eth2", "via": "LLDP", "chassis": [{"id": [], "name": [{"value": "tor1"}]}], "port": [{"id": [{"value": "swp7"}]}]}]}]}"#,
    ] {
        let fabric = read_text("paste", &format!("me@n1:~$ lldpctl\n{paste}")).fabric;
        assert_eq!(cables(&fabric), ["n1 eth2 - tor1 port swp7 None"], "{paste}");
    }
}

#[test]
fn hosts_that_lldpctl_does_not_name_go_by_what_tells_their_files_apart() {
    let mut ingest = Ingest::default();
    for host in 11..13 {
        let text = format!(
            "Interface: eth2, via: LLDP\nSysName: tor1\nSysDescr: Cumulus Linux version 5.4\nPortID: ifname swp{host}"
        );
        ingest.read(&format!("site/gpu-{host}/lldpctl.txt"), text.as_bytes());
    }
    let cluster = ingest.finish();
    assert_eq!(
        cables(&cluster.fabric).iter().sorted().join(", "),
        "gpu-11 eth2 - tor1 port swp11 None, gpu-12 eth2 - tor1 port swp12 None"
    );
    assert!(cluster.inputs.iter().all(|input| input.format == "lldpctl"));
}

#[test]
fn the_counters_of_two_ports_are_no_series() {
    let listing = |sent, errors| format!("NIC statistics:\n tx_packets_phy: {sent}\n rx_crc_errors_phy: {errors}\n");
    let growth = |texts: &[&str]| {
        let ports = read(texts).hosts.into_iter().flat_map(|host| host.nics.0);
        ports.map(|port| port.counters["rx_crc_errors_phy"].growth()).collect_vec()
    };
    let in_loop = format!("$ for i in a b; do ethtool -S $i; done\n{}{}", listing(5, 0), listing(9, 40));
    assert_eq!(growth(&[&in_loop]), [None, None]);
    assert_eq!(growth(&[&listing(9, 0), &listing(5, 40)]), [None, None]);
    assert_eq!(growth(&[&(listing(9, 0) + &listing(5, 40))]), [None, None]);
    assert_eq!(growth(&[&listing(5, 0), &listing(9, 40)]), [Some(40)]);
    assert_eq!(growth(&[&(listing(5, 0) + &listing(9, 40))]), [Some(40)]);
}

#[test]
fn an_interface_s_tools_meet_on_its_rdma_port() {
    let port = only_port(
        "mlx5_0 port 1 ==> eth2 (Up)\n$ mlnx_qos -i eth2\nPriority trust state: dscp\n\tprio:3 dscp:26,31,\n\tpriority 0 1 2 3 4 5 6 7
         \tenabled 0 0 0 1 0 1 0 0\n$ ethtool -S eth2\n rx_prio3_pause_duration: 9\n rx0_bytes: 5\n$ ethtool -m eth2\n\tModule voltage : 3.3 V",
    );
    assert_eq!((port.qos.trust.value(), port.qos.lossless.get()), (Some(Trust::Dscp), Some(&vec![3, 5])));
    assert_eq!((&*port.name, port.counters.len(), port.modules[0].gauges[0].value), ("mlx5_0", 1, 3.3));
}

#[test]
fn mlxlink_tells_what_the_link_could_do() {
    let port = only_port(
        "$ mlxlink -d mlx5_0\nOperational Info\nState : Active\nSpeed : IB-EDR\nWidth : 4x
         Enabled Link Speed : 0x75 (HDR,EDR,SDR)\nSupported Cable Speed : 0xf5 (NDR,HDR,EDR)\nEffective Physical BER : 2E-9",
    );
    assert_eq!([port.rate.value(), port.supported_rate.value()], [100.0, 200.0].map(|rate| Some(LineRate(rate))));
    assert_eq!(port.signals[0].effective.value(), Some(2e-9));
}

#[test]
fn mlxlink_s_port_is_down_until_it_is_active() {
    for state in ["Polling", "Physical LinkUp", "Close port", "Signal detect"] {
        let port = only_port(&format!("$ mlxlink -d mlx5_0\nOperational Info\nState    : {state}\nSpeed    : N/A"));
        assert_eq!(port.state.value(), Some(PortState::Down), "{state}");
    }
}

#[test]
fn mlxlink_on_a_switch_s_lid_is_about_that_switch_s_port() {
    let fabric = read(&[DISCOVERY, "$ mlxlink -d lid-1 -p 7\nOperational Info\nState : Active"]).fabric;
    assert_eq!(fabric.details[&fabric.cables[0].ends[1]].name, "leaf port 7");
}
