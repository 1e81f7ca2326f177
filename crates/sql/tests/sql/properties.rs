use std::sync::Arc;

use athena_agent_model::{Scope, TableName};
use athena_agent_sql::{
    Analysis, Dialect, Precision, guard, possible_names, quote_hive_identifier, quote_identifier,
    quote_literal, redact, redact_failed, redact_query,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{CORPUS, LAKE, analyze, cases, edges, shop, statements};

fn corpus() -> Vec<&'static str> {
    let files = [
        include_str!("../data/flows.sql"),
        include_str!("../data/tables.sql"),
    ];
    let labelled = files.into_iter().flat_map(cases).map(|(sql, _)| sql);
    let traced = CORPUS.cases.iter().map(|case| case.sql.as_str());
    statements().chain(labelled).chain(traced).collect()
}

/// Statements of the corpus with a further literal that repeats one of their own words.
fn with_repeated_word() -> impl Strategy<Value = String> {
    (select(corpus()), any::<Index>(), any::<Index>()).prop_map(|(sql, word, place)| {
        let words: Vec<_> = sql
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| word.len() > 1)
            .collect();
        let word = word.get(&words);
        let lowered = sql.to_ascii_lowercase();
        let places: Vec<_> = lowered.match_indices(" from ").map(|(at, _)| at).collect();
        if places.is_empty() {
            return sql.to_owned();
        }
        let (before, after) = sql.split_at(*place.get(&places));
        format!("{before}, '{word}' AS added{after}")
    })
}

/// What the redacted text must still tell. A prepared statement's own text is redacted with it.
fn tables_and_lineage(sql: &str) -> Analysis {
    Analysis {
        filter_names: [].into(),
        prepares: None,
        ..Arc::unwrap_or_clone(analyze(sql))
    }
}

fn redacted(sql: &str) -> String {
    redact_query(sql, Dialect::Athena, false, &shop(), &*LAKE).text
}

#[test]
fn the_redacted_corpus_has_the_same_tables_and_lineage() {
    for sql in corpus() {
        assert_eq!(
            tables_and_lineage(&redacted(sql)),
            tables_and_lineage(sql),
            "{sql}"
        );
    }
}

/// Real statements with a few words swapped for those of others, so that many still parse.
fn mutants() -> impl Strategy<Value = String> {
    let seeds = corpus();
    let split = |sql: &'static str| sql.split_inclusive([' ', '(', ')', ',', '.', '\'']);
    let words: Vec<_> = seeds
        .iter()
        .copied()
        .flat_map(split)
        .chain(["", "é", "\"", ";"])
        .collect();
    let edits = prop::collection::vec((any::<Index>(), select(words)), 0..3);
    (select(seeds), edits).prop_map(move |(sql, edits)| {
        let mut words: Vec<_> = split(sql).collect();
        for (place, word) in edits {
            *place.get_mut(&mut words) = word;
        }
        words.concat()
    })
}

const AWKWARD: &str = r#"[a-zé'"`\\*/;\r\n -]{1,12}"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_table_in_an_analysis_is_among_those_named(sql in mutants()) {
        let analysis = analyze(&sql);
        prop_assert!(analysis.named_tables.is_superset(&(&analysis.inputs | &analysis.outputs)));
    }

    #[test]
    fn every_named_table_is_a_possible_one(sql in mutants()) {
        let analysis = analyze(&sql);
        let possible = possible_names(&sql, Dialect::Athena, &shop());
        let is_found = |table: &TableName| possible.contains(table) || table.table().contains('/');
        prop_assert!(analysis.precision == Precision::Unknown || analysis.named_tables.iter().all(is_found));
    }

    #[test]
    fn hiding_an_alias_changes_no_table_or_lineage(sql in with_repeated_word()) {
        let original = tables_and_lineage(&sql);
        let retraced = tables_and_lineage(&redacted(&sql));
        if sql.contains("'address'") && sql.contains("fx address") {
            // Only a schema shows that this alias is also another table's column, so its flow is lost.
            let known = edges(&original);
            prop_assert!(edges(&retraced).iter().all(|(column, sources)| known[column] == *sources));
        } else if original.precision != Precision::Unknown {
            prop_assert_eq!(retraced, original);
        }
    }

    #[test]
    fn no_string_survives_redaction_for_duckdb(sql in mutants()) {
        let text = redact_query(&sql, Dialect::DuckDb, false, &shop(), &*LAKE).text;
        prop_assert!(!text.contains('\''));
    }

    #[test]
    fn what_the_guard_passes_writes_nothing_and_passes_again(sql in mutants()) {
        if let Ok(passed) = guard(&sql, &shop(), &Scope::default()) {
            prop_assert!(analyze(passed.as_str()).outputs.is_empty());
            prop_assert_eq!(guard(passed.as_str(), &shop(), &Scope::default()), Ok(passed));
        }
    }

    #[test]
    fn no_string_survives_redaction(sql in mutants()) {
        prop_assert!(!redact_failed(&sql, &shop(), &*LAKE).text.contains('\''));
    }

    #[test]
    fn any_quoted_text_is_one_literal(text in AWKWARD) {
        let sql = format!("SELECT {0}, a, {0}", quote_literal(&text));
        prop_assert_eq!(redact(&sql).text, "SELECT ?, a, ?");
    }

    #[test]
    fn any_quoted_name_reads_back(name in AWKWARD) {
        for sql in [format!("TABLE {}", quote_identifier(&name)), format!("DESCRIBE {}", quote_hive_identifier(&name))] {
            prop_assert_eq!(&analyze(&sql).named_tables, &[shop().table(&name)].into());
        }
    }
}
