//! `busbw bench links`

use serde_json::{Value, json};

use crate::rig::{Rig, alarms, items};

/// How many copies between GPUs ran one way, both ways and all at once.
fn pair_copies(results: &Value, p2p: bool) -> [usize; 3] {
    [(false, false), (true, false), (false, true)].map(|(both_ways, with_others)| {
        let is_kind =
            |it: &&Value| it["p2p"] == p2p && it["both_ways"] == both_ways && it["with_others"] == with_others;
        items(&results["links"]).iter().filter(is_kind).count()
    })
}

#[test]
fn every_link_is_measured_in_every_manner_with_cuda_and_with_hip() {
    // HIP never stages a copy between GPUs that can reach each other.
    for (rig, staged) in [(Rig::new(3, ""), [6, 6, 3]), (Rig::bare(busbw_testlib::AMD, "gpus=3"), [0; 3])] {
        let results = rig.run("bench links --format json").results();
        assert_eq!([pair_copies(&results, true), pair_copies(&results, false)], [[6, 6, 3], staged]);
        let links = items(&results["links"]);
        assert!(links.iter().all(|link| link["wrong"] == 0 && link["gbs"].as_f64() > Some(0.0)));
        assert!(
            links
                .iter()
                .all(|link| link["latency_us"].is_number()
                    == (link["both_ways"] == false && link["with_others"] == false))
        );
        assert_eq!(links.iter().filter(|link| link["p2p"].is_null() && link["with_others"] == true).count(), 6);
    }
}

#[test]
fn p2p_is_tried_only_where_the_driver_offers_it() {
    for rig in [Rig::new(2, "no-p2p"), Rig::bare(busbw_testlib::AMD, "no-p2p")] {
        let results = rig.run("bench links --format json").results();
        assert_eq!([pair_copies(&results, true), pair_copies(&results, false)], [[0, 0, 0], [2, 2, 2]]);
    }
}

#[test]
fn p2p_that_changes_data_is_found() {
    let ran = Rig::new(2, "p2p-corrupt").run("bench links --format json");
    ran.expect(1, &["wrong data while copying 0000:01:00.0 to 0000:02:00.0, P2P"]);
    let results = ran.json();
    assert!(items(&results["links"]).iter().all(|link| link["wrong"] == json!(u8::from(link["p2p"] == true))));
    assert!(alarms(&results).contains(&"p2p-false-ok"));
}

#[test]
fn gpus_behind_one_switch_are_predicted_to_share_its_uplink() {
    let rig = Rig::bare(busbw_testlib::NVIDIA, "gpus=2");
    let switch = format!("{}/0000:10:00.0", Rig::port(0));
    rig.add_function(&Rig::port(0), "0x1022", "0x1483", "0x060400");
    rig.add_function(&switch, "0x1000", "0xc010", "0x060400");
    for gpu in 1..=2 {
        rig.add_function(&format!("{switch}/0000:11:0{gpu}.0"), "0x1000", "0xc010", "0x060400");
        rig.add_function(&format!("{switch}/0000:11:0{gpu}.0/0000:0{gpu}:00.0"), "0x10de", "0x26b9", "0x030200");
    }
    let results = rig.run("bench links --format json").results();
    let predicted = |p2p: Value, with_others: bool| {
        let link =
            items(&results["links"]).iter().find(|link| link["p2p"] == p2p && link["with_others"] == with_others);
        link.unwrap()["predicted_gbs"].as_f64().unwrap().round()
    };
    assert_eq!(
        [predicted(Value::Null, false), predicted(Value::Null, true), predicted(json!(true), true)],
        [27.0, 13.0, 27.0]
    );
}
