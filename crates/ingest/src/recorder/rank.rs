//! Whose dump a file is. Only its name says so, and the groups inside can confirm it.

use busbw_model::recording::Recording;
use itertools::Itertools;

use crate::{limits, text::pattern};

pub fn of(path: &str, recording: &Recording) -> Option<u32> {
    let groups = recording.groups.iter().filter_map(|group| group.members.as_ref()).collect_vec();
    let fits = |&rank: &u32| rank < limits::RANKS && groups.iter().all(|members| members.contains(rank));
    let only_member = || groups.iter().min_by_key(|members| members.len())?.iter().filter(fits).exactly_one().ok();
    only_member().or_else(|| in_name(path).find(fits))
}

/// The likeliest first: the number that ends the name, where PyTorch puts it, then one after `rank` anywhere in the path.
fn in_name(path: &str) -> impl Iterator<Item = u32> {
    let name = path.rsplit('/').next().unwrap_or(path);
    let labelled = |text| pattern!(r"(?i)rank[ _=-]?([0-9]+)").captures_iter(text).last();
    let at_end = pattern!(r"([0-9]+)(?:\.(?:[a-zA-Z]+|bz2))*$").captures(name);
    [labelled(name), at_end, labelled(path)].into_iter().flatten().filter_map(|found| found[1].parse().ok())
}

#[cfg(test)]
mod tests {
    use busbw_model::recording::RecordedGroup;

    use super::*;

    fn member_of(groups: &[&[u32]]) -> Recording {
        let group = |ranks: &&[u32]| RecordedGroup {
            members: Some(ranks.iter().copied().collect()),
            ..RecordedGroup::default()
        };
        Recording { groups: groups.iter().map(group).collect(), ..Recording::default() }
    }

    #[test]
    fn the_name_gives_the_rank_among_other_numbers() {
        let world = member_of(&[&[0, 1, 2, 3, 4, 5, 6, 7]]);
        for path in ["run2/nccl_trace_rank_5", "gpu02_5.json.gz", "rank5_gpu02.pkl.bz2", "rank_5/dump", "t5.bz2"] {
            assert_eq!(of(path, &world), Some(5), "{path}");
        }
        assert_eq!(of("run2/dump.json", &world), None);
        assert_eq!(of("dump_1758610505", &world), None);
    }

    #[test]
    fn groups_with_one_member_in_common_overrule_the_name() {
        assert_eq!(of("dump_0", &member_of(&[&[4, 5], &[1, 3, 5, 7]])), Some(5));
    }
}
