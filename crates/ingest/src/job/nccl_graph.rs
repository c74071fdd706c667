//! The result of NCCL's search, as `NCCL_GRAPH_DUMP_FILE` saves it.

use busbw_model::{Bandwidth, Fact, Machine, job::RingSearch};

use crate::{
    reader::{Found, Xml},
    text::hex,
};

const RING_PATTERN: &str = "4";

pub fn read(xml: &Xml<'_>) -> Option<Found> {
    let mut machine = Machine::default();
    let ring = xml.root.children().find(|graph| graph.attribute("pattern") == Some(RING_PATTERN))?;
    let speed = ring.attribute("speedintra")?.parse().ok().filter(|speed: &f64| speed.is_finite())?;
    let search = RingSearch { channels: ring.attribute("nchannels")?.parse().ok()?, per_channel: Bandwidth(speed) };
    machine.nccl.ring_search = Fact::new(search, &xml.source(ring));
    for (number, channel) in (0..).zip(ring.children().filter(|node| node.has_tag_name("channel"))) {
        let gpus = channel.children().filter(|node| node.has_tag_name("gpu"));
        let order: Option<Vec<u32>> = gpus.map(|gpu| device_number(gpu.attribute("dev")?)).collect();
        machine.nccl.ring_orders.insert(number, Fact::maybe(order, &xml.source(channel)));
    }
    Some(Found::host("nccl-graph", machine))
}

/// Recent releases write it in hexadecimal, with the host's number in the high bits.
fn device_number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x") {
        Some(digits) => hex::<u64>(digits).map(|id| id as u32),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use crate::read_text;

    #[test]
    fn a_quoted_graph_that_is_cut_short_still_gives_its_rings() {
        let paste = "See:\n> <graphs version=\"1\">\n> <graph id=\"0\" pattern=\"4\" nchannels=\"2\" speedintra=\"12\">\n\
            > <channel>\n> <gpu dev=\"0x1\"/>\n> <gpu dev=\"0\"/>\n> <gpu de\nThat is all.\n";
        let evidence = read_text("paste", paste);
        let log = &evidence.hosts[0].nccl;
        assert_eq!(log.ring_search.source().unwrap().line, Some(3));
        assert_eq!(log.ring_orders[&0].get().unwrap(), &[1, 0]);
        assert!(evidence.problems[0].message.contains("cut short"));
    }
}
