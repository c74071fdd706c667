//! Formats that show a job's processes while they run.

pub(crate) mod processes;
pub mod py_spy;
pub(crate) mod ras;

use busbw_model::{job::Job, snapshot::Snapshots};

use crate::reader::{Evidence, Found, JsonFormat, Reader};

pub(crate) const JSON_FORMATS: &[JsonFormat] = &[ras::json::read, py_spy::read_json];

pub(crate) fn readers() -> [Box<dyn Reader>; 2] {
    [Box::<ras::text::Reports>::default(), Box::<py_spy::Dumps>::default()]
}

fn found(format: &'static str, snapshots: Snapshots) -> Option<Found> {
    let has_any = !snapshots.is_empty();
    has_any.then(|| Found {
        format,
        evidence: Evidence { job: Job { snapshots, ..Job::default() }, ..Evidence::default() },
    })
}
