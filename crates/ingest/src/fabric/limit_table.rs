//! NVIDIA's table of bit error limits, which takes the place of the built-in ones.

use busbw_model::fabric::BitErrorLimits;
use itertools::Itertools;

use super::{Sightings, found, mlxlink::correction};
use crate::{
    job::rdma::rate_of,
    reader::{Claim, Found, Line, Reader, claim},
    separator::Separator,
};

const TITLES: [&str; 6] =
    ["Speed", "FEC TYPE", "Media Type", "Pre-FEC BER Error", "Post-FEC BER Error", "Symbol BER Error"];

#[derive(Default)]
pub struct LimitTable {
    columns: Option<(Separator, [usize; 6])>,
    seen: Sightings,
}

impl Reader for LimitTable {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        claim(match self.columns {
            Some((separator, columns)) => self.row(&separator.cells(line.text), columns),
            None => self.heading(line.text),
        })
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        Vec::from_iter(found("ber-limits", self.seen))
    }
}

impl LimitTable {
    fn heading(&mut self, text: &str) -> Option<()> {
        let separator = text.trim_start_matches('"').starts_with("ASIC").then(|| Separator::of(text))?;
        let cells = separator.cells(text);
        let columns = TITLES.iter().filter_map(|title| cells.iter().position(|cell| cell == title));
        self.columns = Some((separator, columns.collect_array()?));
        Some(())
    }

    fn row(&mut self, cells: &[String], columns: [usize; 6]) -> Option<()> {
        let [speed, coding, medium, rates @ ..] = columns.map(|column| cells.get(column).map_or("", String::as_str));
        let rate = |text: &&str| text.replace(',', ".").parse().ok().filter(|rate| (0.0..1.0).contains(rate));
        self.seen.limits.push(BitErrorLimits {
            per_lane: rate_of(1, speed)?,
            correction: correction(coding)?,
            is_copper: matches!(medium, "DACs" | "ACC"),
            rates: rates.iter().filter_map(rate).collect_array()?,
        });
        Some(())
    }
}
