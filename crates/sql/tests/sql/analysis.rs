use std::sync::Arc;

use athena_agent_model::DatabaseName;
use athena_agent_sql::{
    Analysis, Analyzer, Dialect, Precision, Source, Statement, StatementKind, TableChange,
};

use crate::{LAKE, analyze, cases, check_all, columns, flows, names, shop, statements, table};

fn summary(sql: &str) -> String {
    let analysis = analyze(sql);
    let touched = &analysis.inputs | &analysis.outputs;
    assert!(analysis.named_tables.is_superset(&touched), "{sql}");
    let parts = [
        ("<", names(&analysis.inputs)),
        (">", names(&analysis.outputs)),
        ("~", names(analysis.named_tables.difference(&touched))),
        (
            "@",
            analysis
                .named_databases
                .iter()
                .map(DatabaseName::database)
                .collect(),
        ),
    ];
    let mut text = analysis.kind.label().to_owned();
    for (mark, names) in parts.iter().filter(|(_, names)| !names.is_empty()) {
        text += &format!(" {mark}{names}");
    }
    text + if analysis.precision == Precision::Unknown {
        " ?"
    } else {
        ""
    }
}

#[test]
fn tables_are_found_or_marked_as_unknown() {
    check_all(cases(include_str!("../data/tables.sql")), summary);
}

#[test]
fn every_statement_of_the_corpus_is_classified_with_its_tables() {
    let wanted: Vec<_> = include_str!("../data/athena-statements.txt")
        .lines()
        .collect();
    assert_eq!(wanted.len(), statements().count());
    check_all(statements().zip(wanted), summary);
}

#[test]
fn only_a_statement_that_runs_and_fills_a_table_has_lineage() {
    for sql in [
        "TABLE fx",
        "UNLOAD (TABLE fx) TO 's3://b/'",
        "EXPLAIN CREATE TABLE t AS TABLE fx",
        "PREPARE p FROM INSERT INTO t TABLE fx",
        "DROP TABLE fx",
    ] {
        assert_eq!(analyze(sql).lineage, None, "{sql}");
    }
}

#[test]
fn true_ddl_scans_nothing() {
    let scans = |sql: &str| analyze(sql).kind.scans_data();
    assert!(
        [
            "CREATE TABLE t AS TABLE fx",
            "VACUUM t",
            "EXECUTE p",
            "EXPLAIN ANALYZE TABLE t",
            "?"
        ]
        .into_iter()
        .all(scans)
    );
    assert!(
        ![
            "CREATE TABLE t (a int)",
            "CREATE VIEW v AS TABLE t",
            "SHOW TABLES",
            "EXPLAIN TABLE t"
        ]
        .into_iter()
        .any(scans)
    );
    assert_eq!(analyze("").kind, StatementKind::Unknown);
}

#[test]
fn a_statement_that_recurs_with_other_literals_is_not_resolved_again() {
    let mut analyzer = Analyzer::new();
    let mut analyze = |sql, default| analyzer.analyze(sql, default, &*LAKE);
    let (shop, other) = (shop(), DatabaseName::new("awsdatacatalog", "archive"));
    let sql = "CREATE TABLE t AS SELECT * FROM orders WHERE dt IN ('a')";
    analyze(sql, &shop);
    let second = analyze(sql, &shop);
    assert!(Arc::ptr_eq(
        &second,
        &analyze(
            "create table t as select * from orders where dt in ('b', 'c');",
            &shop
        )
    ));
    assert_eq!(names(&analyze(sql, &other).inputs), "archive.orders");
}

#[test]
fn a_changed_schema_is_not_answered_from_the_cache() {
    let (mut analyzer, mut lake) = (Analyzer::new(), LAKE.clone());
    let sql = "CREATE TABLE t AS SELECT * FROM late";
    assert_eq!(
        analyzer.analyze(sql, &shop(), &lake).precision,
        Precision::Tables
    );
    for name in ["a", "b"] {
        lake.0.insert(table("shop", "late"), columns(name).into());
        assert_eq!(
            flows(&analyzer.analyze(sql, &shop(), &lake)),
            format!("{name} < late.{name}")
        );
    }
}

#[test]
fn only_statements_that_recur_push_an_old_one_out_of_the_cache() {
    let mut analyzer = Analyzer::new();
    let mut analyze = |number| analyzer.analyze(&format!("TABLE t{number}"), &shop(), &*LAKE);
    analyze(0);
    let cached = Arc::downgrade(&analyze(0));
    (1..3000).for_each(|number| drop(analyze(number)));
    assert!(cached.upgrade().is_some());
    (2..6000).for_each(|number| drop(analyze(number / 2)));
    assert!(cached.upgrade().is_none());
}

#[test]
fn a_change_to_a_table_is_told_with_the_columns_that_it_creates() {
    let cases = [
        (
            "CREATE TABLE t AS SELECT *, 1 AS n FROM fx",
            "created t: currency rate n",
        ),
        ("CREATE TABLE t (a, b) AS VALUES (1, 2)", "created t: a b"),
        (
            "CREATE TABLE IF NOT EXISTS t AS SELECT 1 a",
            "perhaps created t: a",
        ),
        (
            "CREATE TABLE t AS SELECT a, * FROM gone",
            "created t: unknown",
        ),
        (
            "CREATE OR REPLACE VIEW v AS SELECT a FROM gone",
            "created v: a",
        ),
        (
            "CREATE EXTERNAL TABLE t (`A b` map<string,struct<x:int,y:decimal(9,2)>>, c int COMMENT 'x, y') PARTITIONED BY (dt string)",
            "created t: a b c dt",
        ),
        (
            "CREATE TABLE t (a int, b date) PARTITIONED BY (a, day(b), bucket(4, a))",
            "created t: a b",
        ),
        (
            "CREATE EXTERNAL TABLE t STORED AS AVRO",
            "created t: unknown",
        ),
        ("CREATE TABLE t (LIKE fx)", "created t: unknown"),
        ("DROP TABLE IF EXISTS `db`.`t`", "dropped db.t"),
        (
            "ALTER TABLE db.t__ha RENAME TO db.t",
            "renamed db.t__ha db.t",
        ),
        ("ALTER TABLE t ADD COLUMNS (a int)", "changed t"),
        ("ALTER TABLE t REPLACE COLUMNS (a int)", "changed t"),
        ("ALTER TABLE t CHANGE a b int FIRST", "changed t"),
        ("ALTER TABLE t DROP COLUMN a", "changed t"),
        (
            "ALTER TABLE t PARTITION (a = 1) RENAME TO PARTITION (a = 2)",
            "",
        ),
        ("ALTER TABLE t ADD PARTITION (a = 1)", ""),
        ("EXPLAIN CREATE TABLE t AS TABLE fx", ""),
        ("INSERT INTO t TABLE fx", ""),
    ];
    check_all(cases, |sql| match &analyze(sql).change {
        Some(TableChange::Created {
            table,
            columns,
            if_not_exists,
        }) => {
            let doubt = if *if_not_exists { "perhaps " } else { "" };
            let columns = columns
                .as_ref()
                .map_or("unknown".to_owned(), |names| names.join(" "));
            format!("{doubt}created {}: {columns}", names([table]))
        }
        Some(TableChange::Dropped(table)) => format!("dropped {}", names([table])),
        Some(TableChange::Renamed { from, to }) => format!("renamed {}", names([from, to])),
        Some(TableChange::ColumnsChanged(table)) => format!("changed {}", names([table])),
        None => String::new(),
    });
}

#[test]
fn each_prepare_gives_its_own_name_and_text() {
    let mut analyzer = Analyzer::new();
    for inner in ["SELECT 'zq' FROM fx", "SELECT 'zq again' FROM fx"] {
        let analysis = analyzer.analyze(&format!("PREPARE \"Find\" FROM {inner}"), &shop(), &*LAKE);
        let prepared = analysis.prepares.as_ref().unwrap();
        assert_eq!(
            (prepared.name.as_str(), prepared.sql.as_str()),
            ("find", inner)
        );
        assert!(!format!("{analysis:?}").contains("zq"));
    }
    assert_eq!(
        analyze("EXECUTE Find USING 1").executes.as_deref(),
        Some("Find")
    );
}

#[test]
fn execute_immediate_is_analysed_as_the_statement_within() {
    let mut analyzer = Analyzer::new();
    for source in ["fx", "gone"] {
        let sql = format!(
            "EXECUTE IMMEDIATE 'INSERT INTO t (a) SELECT rate FROM {source} WHERE b = ''c'' OR ?' USING true"
        );
        let analysis = analyzer.analyze(&sql, &shop(), &*LAKE);
        assert_eq!(flows(&analysis), format!("a < {source}.rate"));
        assert_eq!(analysis.executes, None);
    }
}

#[test]
fn filter_names_hold_every_column_that_could_prune_partitions() {
    let cases = [
        ("SELECT dt FROM t ORDER BY dt", ""),
        (
            "SELECT dt FROM t WHERE year = 1 AND \"A b\" > 2 GROUP BY dt HAVING max(c) > 3",
            "a b c max year",
        ),
        (
            "SELECT dt FROM t x JOIN u ON x.a = b JOIN v USING (c) ORDER BY dt",
            "a b c x",
        ),
        (
            "SELECT * FROM (SELECT * FROM t WHERE a), u ORDER BY dt",
            "a",
        ),
        (
            "DELETE FROM t WHERE a IN (SELECT b FROM u ORDER BY c) AND d",
            "a b c d u",
        ),
        (
            "MERGE INTO t USING u ON a WHEN MATCHED AND b THEN DELETE",
            "a b matched u",
        ),
        (
            "SELECT * FROM (SELECT dt AS day FROM t) WHERE day = 1",
            "day dt t",
        ),
        (
            "WITH c (a) AS (SELECT dt FROM t) SELECT * FROM c WHERE a",
            "a c dt t",
        ),
        (
            "SELECT * FROM (SELECT a FROM t UNION ALL SELECT dt FROM u) WHERE a",
            "a all dt t u",
        ),
    ];
    check_all(cases, |sql| {
        Vec::from_iter(analyze(sql).filter_names.clone()).join(" ")
    });
}

#[test]
fn a_duckdb_statement_names_no_table() {
    let wanted = Analysis {
        kind: StatementKind::Insert,
        ..Analysis::default()
    };
    let source = Source::new("/* /* */ */ INSERT INTO t SELECT * FROM zq.csv");
    let statement = Statement::in_dialect(&source, Dialect::DuckDb);
    let analysis = Analyzer::new().analyze_statement(&statement, &shop(), &*LAKE);
    assert_eq!(*analysis, wanted);
}
