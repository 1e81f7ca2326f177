//! The scraper's stored types change only together with `LAYOUT`.
//!
//! They are stored without field names, so old bytes could be read as wrong numbers. Most are private
//! to their crates, so this test compares their definitions in the source with `layout.txt`.
//! `Reason`, which a macro defines, is pinned by the store's fixture.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex_lite::Regex;

/// Every type of these crates that can be both written and read counts as stored.
const READERS: [&str; 2] = ["scraper", "formats"];
/// These are stored too, and derive nothing.
const OTHER_ROOTS: [&str; 3] = ["Section", "RegistryEntry", "StoredFileCount"];

struct Definition {
    name: String,
    /// Without comments, visibility and derives.
    text: String,
    is_serializable: bool,
    is_of_reader: bool,
}

fn in_crates(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn sources(path: &Path) -> Vec<String> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![fs::read_to_string(path).unwrap()],
    }
}

/// The types at the top level of a crate's files. It relies on rustfmt's layout.
fn definitions(crate_name: &str) -> Vec<Definition> {
    let item = Regex::new(
        r"(?m)^((?:#\[[^\]]*\]\n)*)(?:pub(?:\(.*?\))? )?((?:struct|enum|type) (\w+)(?:[^;{]*\{(?s:.*?)\n\}|(?s:.*?);$))",
    )
    .unwrap();
    let noise = Regex::new(r"#\[(derive|default|expect|error)[^\]]*\]|\bpub(\(.*?\))? ").unwrap();
    let is_of_reader = READERS.contains(&crate_name);
    let mut found = Vec::new();
    for source in sources(&in_crates(&format!("{crate_name}/src"))) {
        let is_code = |line: &&str| !line.trim_start().starts_with("//");
        let code = source.lines().filter(is_code).join("\n");
        let mut missed = code.matches("Serialize, Deserialize").count();
        for parts in item.captures_iter(&code) {
            let text = noise.replace_all(&parts[0], "");
            let is_serializable = parts[1].contains("Serialize, Deserialize");
            missed -= usize::from(is_serializable);
            found.push(Definition {
                name: parts[3].to_owned(),
                text: text.split_whitespace().join(" "),
                is_serializable,
                is_of_reader,
            });
        }
        assert!(missed == 0 || !is_of_reader, "a type is missed in:\n{code}");
    }
    found
}

/// The readers' stored types, and the aliases and the types of the model that they hold.
fn stored_definitions() -> BTreeSet<String> {
    let all = READERS.into_iter().chain(["model"]).flat_map(definitions);
    let is_root = |it: &Definition| {
        it.is_of_reader && (it.is_serializable || OTHER_ROOTS.contains(&it.name.as_str()))
    };
    let (mut unvisited, mut others): (Vec<_>, Vec<_>) = all.partition(is_root);
    for root in OTHER_ROOTS {
        assert!(unvisited.iter().any(|it| it.name == root), "no {root}");
    }
    others.retain(|it| it.is_serializable || it.text.starts_with("type "));
    let mut stored = BTreeSet::new();
    while let Some(definition) = unvisited.pop() {
        let words = definition.text.split(|c: char| !c.is_alphanumeric());
        let words = words.collect_vec();
        unvisited.extend(others.extract_if(.., |it| words.contains(&it.name.as_str())));
        stored.insert(definition.text);
    }
    stored
}

#[test]
fn no_stored_type_of_the_scraper_changes_without_a_new_layout() {
    let encoding = fs::read_to_string(in_crates("agent/src/source/encoding.rs")).unwrap();
    let is_layout = |line: &&str| line.contains("const LAYOUT");
    let layout = encoding.lines().find(is_layout).unwrap();
    let stored = stored_definitions();

    let path = in_crates("agent/tests/binary/layout.txt");
    let fixture = fs::read_to_string(&path).unwrap_or_default();
    let mut lines = fixture.lines();
    if lines.next() != Some(layout) {
        fs::write(&path, format!("{layout}\n{}\n", stored.iter().join("\n"))).unwrap();
        panic!("layout.txt has been written for the new LAYOUT: commit it");
    }
    let pinned: BTreeSet<_> = lines.map(str::to_owned).collect();
    assert!(
        pinned == stored,
        "raise LAYOUT in src/source/encoding.rs, as these have changed:\n{}",
        pinned.symmetric_difference(&stored).join("\n")
    );
}
