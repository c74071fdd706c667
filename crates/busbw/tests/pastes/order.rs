//! The order of files changes no result, and neither do their names.

use std::{fs, path::Path};

use busbw_api::{Format, Request};
use itertools::Itertools;
use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};
use serde_json::Value;

use crate::series::{read_files, sound_and_faulty};

/// Each case and example that has several files, then some sets of readings that differ.
fn sets() -> Vec<(String, Vec<String>)> {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    let parents = [crate::tests_folder().join("cases"), crate::tests_folder().join("../../../examples")];
    let folders = parents.iter().flat_map(|parent| entries(parent)).filter(|path| path.is_dir());
    let on_disk = folders.map(|folder| {
        let inputs = entries(&folder).filter(|path| path.is_file() && !path.ends_with("expected.json"));
        (folder.display().to_string(), inputs.map(|path| fs::read_to_string(path).unwrap()).collect_vec())
    });
    let differing = sound_and_faulty().into_iter().flat_map(|(sound, faulty, rule)| {
        let on = |host, text| format!("user@{host}:~$ show\n{text}");
        let named = vec![on("n1", &sound), on("n1", &faulty), on("n2", &faulty), on("n10", &sound)];
        [(format!("{rule}, named"), named), (rule.to_owned(), vec![sound.clone(), faulty, sound])]
    });
    on_disk.chain(differing).filter(|(_, files)| files.len() > 1).collect()
}

/// The doctor's JSON without the places that it quotes.
fn result(files: &[(String, &str)]) -> Value {
    fn forget_places(value: &mut Value) {
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(forget_places);
                // What is still to be shown is listed run by run, and runs keep their order in a file.
                items.sort_by_key(|item| item.get("how").map(|_| item.to_string()));
            }
            Value::Object(members) => {
                members.retain(|key, _| !["inputs", "problems", "disagreements", "evidence"].contains(&key.as_str()));
                members.values_mut().for_each(forget_places);
            }
            _ => {}
        }
    }
    let report = Request { format: Format::Json, ..Request::default() }.answer(&read_files(files));
    let place = regex::Regex::new(r"input-[0-9]+(?::[0-9]+)?").unwrap();
    let mut json = serde_json::from_str(&place.replace_all(&report.text, "input")).unwrap();
    forget_places(&mut json);
    json
}

/// Checks that the files backwards, and in a seeded shuffle, give what they give as they stand.
fn assert_any_order_gives_one_result(result_of: impl Fn(&[&str]) -> Value) {
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut runner = TestRunner::new_with_rng(Default::default(), rng);
    let mut differences = Vec::new();
    for (name, files) in sets() {
        let files = files.iter().map(String::as_str).collect_vec();
        let shuffled = Just(files.clone()).prop_shuffle().new_tree(&mut runner).unwrap().current();
        let expected = format!("{:#}", result_of(&files));
        for order in [files.iter().copied().rev().collect(), shuffled].iter().unique().filter(|it| **it != files) {
            let got = format!("{:#}", result_of(order));
            let first = expected.lines().zip(got.lines()).find(|(a, b)| a != b);
            differences.extend(first.map(|(a, b)| format!("{name}:\n{a}\n{b}")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn files_in_any_order_and_under_each_other_s_names() {
    assert_any_order_gives_one_result(|files| {
        result(&files.iter().enumerate().map(|(number, &text)| (format!("input-{number}"), text)).collect_vec())
    });
}

#[test]
fn files_joined_in_any_order() {
    // A prompt keeps one file's last command and host from claiming the next file's lines.
    assert_any_order_gives_one_result(|files| result(&[("input-0".to_owned(), &files.join("\n$ clear\n"))]));
}
