//! The process groups of a job, each known once, from all dumps together.

use std::{collections::HashMap, ops, sync::Arc};

use super::{Entry, Partner, RecordedCall, RecordedGroup, Recording, WORLD};
use crate::RankList;

#[derive(Clone, Debug, Default)]
pub struct Groups {
    all: Vec<Group>,
    /// For each recording, the id of each of its groups.
    ids: Vec<Vec<GroupId>>,
    /// One more than the highest rank that any dump is of or names.
    pub rank_count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub usize);

#[derive(Clone, Debug)]
pub struct Group {
    pub name: Arc<str>,
    pub description: Option<Arc<str>>,
    pub members: RankList,
    /// If no dump lists them, the members are just the ranks whose dumps name the group.
    pub has_listed_members: bool,
    /// Whether its members give one collective the same number.
    pub has_common_numbers: bool,
    /// The positions of the recordings that name it.
    pub recordings: Vec<usize>,
}

impl Groups {
    /// The recordings are in the order of their ranks.
    pub fn of(recordings: &[Recording]) -> Self {
        let own = || recordings.iter().flat_map(|recording| &recording.groups);
        let listed = own().filter_map(|group| group.members.as_ref()?.highest());
        let rank_count = listed.chain(recordings.iter().map(|it| it.rank)).max().map_or(0, |highest| highest + 1);
        let world: RankList = (0..rank_count).collect();
        let mut groups = Self { rank_count, ..Self::default() };
        let mut known = HashMap::new();
        for (position, recording) in recordings.iter().enumerate() {
            let ids = recording.groups.iter().map(|own| {
                let members = own.members.as_ref().or(own.is_world().then_some(&world));
                let id = *known.entry((&own.name, members)).or_insert_with(|| groups.add(own, members));
                let group = &mut groups.all[id.0];
                group.recordings.push(position);
                group.has_common_numbers &= !own.has_one_counter;
                if members.is_none() {
                    group.members.push(recording.rank);
                }
                id
            });
            let ids = ids.collect();
            groups.ids.push(ids);
        }
        groups
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (GroupId, &Group)> {
        self.all.iter().enumerate().map(|(position, group)| (GroupId(position), group))
    }

    /// The ids of a recording's groups, in its own order.
    pub fn of_recording(&self, position: usize) -> &[GroupId] {
        &self.ids[position]
    }

    /// A recording's collectives that its peers' can be paired with by their numbers.
    pub fn collectives<'a>(
        &self,
        recording: &'a Recording,
        position: usize,
    ) -> impl Iterator<Item = (GroupId, &'a Entry, &'a RecordedCall)> {
        recording.entries.iter().filter_map(move |entry| {
            let call = recording.call(entry);
            let id = self.ids[position][call.group as usize];
            let can_be_paired = call.partner == Partner::AllMembers && self[id].has_common_numbers;
            (can_be_paired && !entry.continues_batch).then_some((id, entry, call))
        })
    }

    fn add(&mut self, own: &RecordedGroup, members: Option<&RankList>) -> GroupId {
        self.all.push(Group {
            name: own.name.clone(),
            description: own.description.clone(),
            members: members.cloned().unwrap_or_default(),
            has_listed_members: own.members.is_some(),
            has_common_numbers: true,
            recordings: Vec::new(),
        });
        GroupId(self.all.len() - 1)
    }
}

impl Group {
    pub fn is_world(&self) -> bool {
        &*self.name == WORLD
    }
}

impl ops::Index<GroupId> for Groups {
    type Output = Group;

    fn index(&self, GroupId(position): GroupId) -> &Group {
        &self.all[position]
    }
}
