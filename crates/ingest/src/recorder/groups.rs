//! The process groups that a dump lists, and how far the rank got in each.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use busbw_model::{RankList, recording::RecordedGroup};
use itertools::Itertools;

use super::{
    fields::{Dump, Fields, Key},
    tree::Value,
};
use crate::{limits, printable};

#[derive(Default)]
pub struct Groups {
    pub list: Vec<RecordedGroup>,
    by_name: HashMap<Arc<str>, u32>,
    /// By `pg_id`, which counts the groups of this process alone.
    by_id: HashMap<u64, u32>,
    statuses: HashMap<u64, Status>,
}

/// The numbers of a group's last calls. Sends and receives write their own counter into the same place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub enqueued: Option<u64>,
    pub finished: Option<u64>,
}

impl Groups {
    pub fn read(dump: &Dump<'_>, root: &Fields) -> Self {
        let mut groups = Self::default();
        for (key, config) in dump.pairs(root[Key::GroupConfigs]) {
            match config {
                Value::Dictionary(_) => {
                    let fields = dump.fields(config);
                    let members = members(dump, fields[Key::Ranks]);
                    groups.named(dump, key, fields[Key::Description]).members = members;
                }
                _ => groups.add_unnamed(dump.number(key), members(dump, config)),
            }
        }
        for (id, status) in dump.pairs(root[Key::GroupStatuses]) {
            let fields = dump.fields(status);
            let [enqueued, finished] = [Key::LastEnqueued, Key::LastCompleted].map(|key| dump.number(fields[key]));
            groups.statuses.extend(dump.number(id).map(|id| (id, Status { enqueued, finished })));
        }
        groups
    }

    /// The position of an entry's group in the list.
    pub fn of_entry(&mut self, dump: &Dump<'_>, entry: &Fields) -> u32 {
        let id = dump.number(entry[Key::GroupId]).unwrap_or(0);
        let position = match *dump.items(entry[Key::Group]) {
            [name, description, ..] => {
                let name = self.named(dump, name, description).name.clone();
                self.by_name[&name]
            }
            _ => {
                if !self.by_id.contains_key(&id) {
                    self.add_unnamed(Some(id), None);
                }
                self.by_id[&id]
            }
        };
        self.by_id.insert(id, position);
        position
    }

    /// Each group's status, by its position. Call it after all entries, which tie ids to names.
    pub fn statuses(&self) -> HashMap<u32, Status> {
        let ids = self.ids_by_age().unwrap_or_else(|| self.by_id.clone());
        self.statuses.iter().filter_map(|(id, status)| Some((*ids.get(id)?, *status))).collect()
    }

    /// Ids and numeric names both count up as groups are made, so they pair up in order if none is left over.
    fn ids_by_age(&self) -> Option<HashMap<u64, u32>> {
        let numbered = self.by_name.iter().map(|(name, &position)| Some((name.parse::<u64>().ok()?, position)));
        let mut numbered = numbered.collect::<Option<Vec<_>>>()?;
        numbered.retain(|&(name, _)| name != 0 || self.statuses.contains_key(&0));
        let positions = numbered.iter().sorted().map(|&(_, position)| position);
        let ids: HashMap<_, _> = self.statuses.keys().copied().sorted().zip(positions).collect();
        let agrees = self.by_id.iter().all(|(id, position)| ids.get(id) == Some(position));
        (agrees && numbered.len() == self.statuses.len()).then_some(ids)
    }

    fn named(&mut self, dump: &Dump<'_>, name: Value, description: Value) -> &mut RecordedGroup {
        let text = |value| dump.text(value).map(|text| shortened(text));
        let name = text(name).unwrap_or_default();
        let position = *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.list.push(RecordedGroup { name, ..RecordedGroup::default() });
            self.list.len() as u32 - 1
        });
        let group = &mut self.list[position as usize];
        // A group that was split from another has its description only in its entries.
        group.description =
            group.description.take().or_else(|| text(description).filter(|it| !["", "undefined"].contains(&&**it)));
        group
    }

    /// PyTorch 2.3 has no names. Members tell its groups apart, and groups of the same members go by their age.
    fn add_unnamed(&mut self, id: Option<u64>, members: Option<RankList>) {
        let older = self.list.iter().take(limits::GROUPS_OF_RANK).filter(|it| it.members == members).count();
        let name = if id == Some(0) { "0".into() } else { format!("unnamed {older}").into() };
        self.by_id.extend(id.map(|id| (id, self.list.len() as u32)));
        self.list.push(RecordedGroup { name, members, ..RecordedGroup::default() });
    }
}

/// A name from a dump, fit to be shown.
pub fn shortened(text: &str) -> Arc<str> {
    const MOST_CHARACTERS: usize = 200;
    printable(&text.chars().take(MOST_CHARACTERS).collect::<String>()).into()
}

const LONG_LIST: usize = 1024;
const LISTS_KEPT: usize = 16;

thread_local! {
    /// Every dump lists all ranks of the job, so in a large one parsing that again would be most of the reading.
    static LAST_LONG_LISTS: RefCell<Vec<(Arc<str>, Option<RankList>)>> = RefCell::default();
}

/// From a list, or from one written as text: `[0, 1, 2]`. `None` for an empty one, which says nothing.
fn members(dump: &Dump<'_>, ranks: Value) -> Option<RankList> {
    let possible = |rank: u64| u32::try_from(rank).ok().filter(|&rank| rank < limits::RANKS);
    let list: Option<RankList> = match dump.text(ranks) {
        Some(text) if text.len() > LONG_LIST => LAST_LONG_LISTS.with_borrow_mut(|known| {
            if let Some((_, list)) = known.iter().find(|(own, _)| own == text) {
                return list.clone();
            }
            let list: Option<RankList> = numbers_in(text).map(possible).collect();
            known.truncate(LISTS_KEPT - 1);
            known.insert(0, (text.clone(), list.clone()));
            list
        }),
        Some(text) => numbers_in(text).map(possible).collect(),
        None => dump.items(ranks).iter().map(|&rank| possible(dump.number(rank)?)).collect(),
    };
    list.filter(|list| !list.is_empty())
}

fn numbers_in(text: &str) -> impl Iterator<Item = u64> {
    let digits = text.as_bytes().split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    digits.map(|digits| digits.iter().take(10).fold(0, |number, digit| 10 * number + u64::from(digit - b'0')))
}
