//! The process groups that a trace's calls name.

use std::{borrow::Cow, collections::HashMap};

use busbw_model::{Bytes, RankList, profile::ProfiledGroup};
use serde::Deserialize;

use crate::{limits, printable};

/// What PyTorch 2.2 and later add to a collective's kernel.
#[derive(Default, Deserialize)]
pub struct CallArguments<'a> {
    #[serde(rename = "Collective name", borrow)]
    pub operation: Option<Cow<'a, str>>,
    #[serde(rename = "In msg nelems")]
    elements_in: Option<u64>,
    #[serde(rename = "Out msg nelems")]
    elements_out: Option<u64>,
    #[serde(borrow)]
    dtype: Option<Cow<'a, str>>,
    #[serde(rename = "Group size")]
    group_size: Option<u32>,
    #[serde(rename = "Process Group Name", borrow)]
    group: Option<Cow<'a, str>>,
    #[serde(rename = "Process Group Description", borrow)]
    description: Option<Cow<'a, str>>,
    /// A list in a string, cut after 30 items.
    #[serde(rename = "Process Group Ranks", borrow)]
    members: Option<Cow<'a, str>>,
    #[serde(rename = "Dst Rank", alias = "Src Rank")]
    peer: Option<i64>,
}

/// An entry of `distributedInfo.pg_config`.
#[derive(Deserialize)]
pub struct ConfiguredGroup {
    pg_name: String,
    ranks: Option<Vec<u32>>,
}

#[derive(Default)]
pub struct Groups {
    list: Vec<ProfiledGroup>,
    positions: HashMap<(Option<String>, bool), u32>,
}

impl CallArguments<'_> {
    pub fn size(&self) -> Option<Bytes> {
        Bytes::of_elements(self.elements_in.max(self.elements_out)?, self.dtype.as_deref()?)
    }

    pub fn peer(&self) -> Option<u32> {
        self.peer?.try_into().ok()
    }
}

impl Groups {
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn position(&mut self, call: &CallArguments<'_>, is_on_host: bool) -> u32 {
        let name = call.group.as_deref().filter(|name| !name.is_empty());
        *self.positions.entry((name.map(str::to_owned), is_on_host)).or_insert_with(|| {
            let description = call.description.as_deref().filter(|it| !["", "undefined"].contains(it));
            let members = call.members.as_deref().and_then(|list| serde_json::from_str::<Vec<u32>>(list).ok());
            self.list.push(ProfiledGroup {
                name: name.map(|name| printable(name).into()),
                description: description.map(|words| printable(words).into()),
                members: members.and_then(|members| whole_list(&members, call.group_size)),
                size: call.group_size.filter(|&size| name.is_some() && size <= limits::RANKS),
                is_on_host,
                ..ProfiledGroup::default()
            });
            self.list.len() as u32 - 1
        })
    }

    pub fn finish(mut self, configured: &[ConfiguredGroup]) -> Vec<ProfiledGroup> {
        let by_name: HashMap<_, _> = configured.iter().map(|it| (&*it.pg_name, it.ranks.as_deref())).collect();
        for group in self.list.iter_mut().filter(|group| group.members.is_none()) {
            let members = group.name.as_deref().and_then(|name| *by_name.get(name)?);
            group.members = members.and_then(|members| whole_list(members, group.size));
        }
        self.list
    }
}

fn whole_list(members: &[u32], size: Option<u32>) -> Option<RankList> {
    let are_ranks = members.iter().max().is_some_and(|&highest| highest < limits::RANKS);
    (size == Some(members.len() as u32) && are_ranks).then(|| members.iter().copied().collect())
}
