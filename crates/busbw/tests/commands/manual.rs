//! The commands that the docs show.

use std::fs;

use crate::{busbw, repository};

/// Words that make a command independent of the machine it runs on.
const SELF_CONTAINED: [&str; 4] = ["--machine ", "examples/", "busbw demo", "busbw explain"];

fn pages() -> Vec<String> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "examples/README.md"].map(|name| repository().join(name)));
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

/// Those that need no GPU are run. The others must at least have flags that exist.
#[test]
fn the_docs_commands_work() {
    let (pages, mut ran) = (pages(), 0);
    let blocks = pages.iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    for line in blocks
        .flat_map(str::lines)
        .map(|line| line.trim_start_matches("sudo "))
        .filter(|line| line.starts_with("busbw "))
    {
        let command = [" #", " >", " <", " |", " &&", " -- ", "  "]
            .iter()
            .fold(line, |rest, end| rest.split(end).next().unwrap());
        let needs_nothing = SELF_CONTAINED.iter().any(|word| command.contains(word)) && !command.contains(".toml");
        let result = busbw(&format!("{} {}", &command["busbw".len()..], if needs_nothing { "" } else { "--help" }));
        assert!(result.status <= 1 && !result.stdout.is_empty(), "{command}: {result:?}");
        ran += usize::from(needs_nothing);
    }
    assert!(ran >= 20, "only {ran} commands were run");
}

#[test]
fn the_readme_s_report_is_the_demo_s() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let shown = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let demo = busbw("demo").stdout;
    assert!(shown.split("...\n").all(|part| demo.contains(part)), "{demo}");
}

#[test]
fn the_examples_show_what_they_say() {
    let first_finding =
        |name: &str| busbw(&format!("examples/{name} --format json")).json()["findings"][0]["rule"].clone();
    assert_eq!(["a100-slow-nvlink", "two-nodes-on-sockets"].map(first_finding), ["nvlink-slow", "socket-fallback"]);
    assert_eq!(busbw("examples/x99-two-radeons --format json").json()["verdict"], "healthy");
    assert_eq!(
        busbw("plan gpus 4 examples/six-rtx6000-ada --format json").json()["gpus"],
        serde_json::json!([2, 3, 4, 5])
    );
}

#[test]
fn the_manuals_criteria_are_read_whole() {
    let manual = include_str!("../../../../docs/acceptance.md");
    let text = manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    let criteria = busbw_ingest::criteria_file::parse("manual", text).unwrap();
    assert_eq!((criteria.terms.len(), criteria.waivers.len()), (17, 1));
}
