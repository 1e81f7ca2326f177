//! The first things that a new user runs: the demo, and the guide that goes with it.
#![cfg(feature = "demo")]

use std::collections::BTreeSet;
use std::process::Stdio;

use athena_agent_sandbox::Lake;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::rig::Rig;

const GUIDE: &str = include_str!("../../../../docs/guide.md");

/// Stands for the user's own account, which the demo must leave alone.
async fn users_own() -> Rig {
    let mut rig = Rig::new(Lake::empty()).await;
    let folder = rig.folder.path().display().to_string();
    rig.env.insert("TMPDIR".to_owned(), folder);
    rig
}

#[tokio::test]
async fn the_demo_tells_its_story_and_ignores_the_users_own_aws() {
    let rig = users_own().await;
    let output = (rig.execute(&["demo"]).await.exits(0))
        .says("ran 0 Athena queries")
        .says("accepted 37 objects")
        .says("accepted 36 objects")
        .says("282")
        .says("WHERE email = ?")
        .says("lastFetchTime: 20")
        .says("column_dropped")
        .says("└── billing.payments")
        .says("redash:42");
    assert!(rig.aws.calls().is_empty());

    let second_words = |start: &str| {
        let lines = output
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix(start));
        lines
            .filter_map(|rest| rest.split_whitespace().next())
            .collect::<Vec<_>>()
    };
    assert_eq!(second_words("billing.refunds"), ["-", "1,284"]);
    let events = second_words("The OpenLineage consumer accepted");
    assert!(events.len() == 2 && !events.contains(&"0"), "{events:?}");
    let report = second_words("── athena-agent report --output")[0];
    let page = std::fs::read_to_string(report).unwrap();
    assert!(page.contains("redash:42") && page.contains("Broken view"));
    assert!(page.contains("shop-etl"), "the report names no role");
}

/// The words of some output, without the figures and times that depend on when it ran, or
/// words that a terminal cut short.
fn steady_words(output: &str) -> BTreeSet<&str> {
    let is_steady = |word: &&str| {
        word.starts_with(char::is_alphabetic)
            && !word.ends_with('…')
            && !["just", "now", "min", "h", "ago"].contains(word)
    };
    output.split_whitespace().filter(is_steady).collect()
}

#[tokio::test]
async fn each_command_of_the_guide_prints_what_the_guide_shows() {
    let rig = users_own().await;
    let mut demo = rig
        .command(&["demo", "--serve"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut function = String::new();
    while !function.ends_with("}\n") {
        function += &printed
            .next_line()
            .await
            .unwrap()
            .expect("it prints a function");
        function.push('\n');
    }

    let blocks = GUIDE.split("```console\n$ ").skip(1);
    let examples: Vec<_> = blocks
        .filter_map(|block| block.split_once("```")?.0.split_once('\n'))
        .collect();
    assert_eq!(examples.len(), GUIDE.matches("\n$ ").count());
    assert!(!examples.is_empty());
    for (command, shown) in examples {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{function}{command} 2>&1")]);
        let output = shell.current_dir(&rig.folder).output().await.unwrap();
        let actual = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{command}\n{actual}");
        let missing = &steady_words(shown) - &steady_words(&actual);
        assert!(missing.is_empty(), "{command} lacks {missing:?}:\n{actual}");
    }
}
