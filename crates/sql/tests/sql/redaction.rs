use athena_agent_sql::{
    Dialect, Redacted, ViewEngine, redact, redact_failed, redact_query, redact_view,
};
use sha2::{Digest, Sha256};

use crate::{LAKE, check_all, shop, statements};

pub fn shown(redacted: Redacted) -> String {
    redacted.text + if redacted.is_truncated { "…" } else { "" }
}

pub fn failed(sql: &str) -> Redacted {
    redact_failed(sql, &shop(), &*LAKE)
}

#[test]
fn literals_and_comments_go() {
    let cases = [
        (
            "SELECT col1 FROM t2 WHERE a = 'zq@example.com' AND b > 7391",
            "SELECT col1 FROM t2 WHERE a = ? AND b > ?",
        ),
        (
            r"SELECT 'O''zq', 'C:\' OR note = 'zq'",
            "SELECT ?, ? OR note = ?",
        ),
        (
            "SELECT a -- for zq\nFROM people /* zq's rows */",
            "SELECT a \nFROM people",
        ),
        ("SELECT a/*zq*/b --x\r'zq\nzq'", "SELECT a b \r?"),
        (
            r"SELECT X'7391', U&'zq\00e9', DECIMAL '7391.5', 1.7391e-3, .7391, 0x7391f, 7_391",
            "SELECT ?, ?, DECIMAL ?, ?, ?, ?, ?",
        ),
        (
            r#"SELECT "order id" FROM "web-logs".hits WHERE n IN (7391, -7391)"#,
            r#"SELECT "order id" FROM "web-logs".hits WHERE n IN (?, -?)"#,
        ),
        (
            r#"ALTER TABLE `t` ADD PARTITION (who = "zq") LOCATION 'it\'s zq'"#,
            "ALTER TABLE `t` ADD PARTITION (who = ?) LOCATION ?",
        ),
        (
            r#"EXPLAIN CREATE TABLE t (a int COMMENT "zq")"#,
            "EXPLAIN CREATE TABLE t (a int COMMENT ?)",
        ),
        (
            r#"CREATE TABLE "t" AS SELECT 'C:\' "a", 'zq'"#,
            r#"CREATE TABLE "t" AS SELECT ? "a", ?"#,
        ),
        (r#"FROB "zq""#, "FROB ?"),
        ("EXECUTE find USING 'zq', 7391", "EXECUTE find USING ?, ?"),
    ];
    check_all(cases, |sql| shown(redact(sql)));
}

#[test]
fn text_that_stops_making_sense_is_withheld() {
    let cases = [
        (
            "SELECT * FROM t WHERE a = 'zq and no end",
            "SELECT * FROM t WHERE a =…",
        ),
        (
            "SELECT * FROM t WHERE a = 'zq AND b = '%zq%'",
            "SELECT * FROM t WHERE a = ?…",
        ),
        (
            "SELECT 'a' FROM t WHERE a = ‘zq’ OR zq",
            "SELECT ? FROM t WHERE a =…",
        ),
        ("SELECT a /* zq", "SELECT a…"),
        ("SELECT a # zq", "SELECT a…"),
        ("SELECT $$zq$$", "SELECT…"),
        (
            "SELECT * FROM t WHERE a=zq.zq@example.com",
            "SELECT * FROM t WHERE a=…",
        ),
    ];
    check_all(cases, |sql| shown(redact(sql)));
    for (sql, _) in cases {
        let redacted = failed(sql);
        assert!(
            redacted.is_truncated && !redacted.text.contains("zq"),
            "{sql}"
        );
    }
}

#[test]
fn no_prefix_of_the_corpus_leaks() {
    for sql in statements() {
        assert!(!redact(sql).is_truncated, "{sql}");
        for prefix in (0..=sql.len()).map(|end| &sql[..end]) {
            for text in [redact(prefix).text, failed(prefix).text] {
                assert!(!text.contains("zq") && !text.contains("7731"), "{text}");
            }
        }
    }
}

#[test]
fn hashes_depend_on_redacted_text_alone() {
    let redacted = redact("SELECT 'zq' -- zq");
    assert_eq!(
        redacted.hash,
        hex::encode(&Sha256::digest("SELECT ?")[..16])
    );
    assert_eq!(redacted, redact("SELECT 7"));
}

#[test]
fn the_normalized_hash_tells_patterns_apart() {
    let patterns = [
        &[
            "SELECT a FROM t WHERE b IN (1) AND c = 2",
            "select  A from T\nwhere b in(-1,2, NULL) and c=-3;",
        ][..],
        &[
            "INSERT INTO t VALUES (1, 'a')",
            "INSERT INTO t VALUES (2, NULL), (3, 'c'), (-4, 'd')",
        ],
        &["INSERT INTO t VALUES (1)"],
        &["SELECT ARRAY[DATE '1']", "SELECT ARRAY[DATE '2', DATE '3']"],
        &["SELECT a, b FROM t GROUP BY 1"],
        &["SELECT a, b FROM t GROUP BY 2"],
        &[
            "SELECT count_if(a = 'eu') AS eu",
            "SELECT count_if(a = 'us') AS us",
        ],
        &[
            r#"CREATE TABLE "temp_table_e41f70a2c96b4d1d83aa5f0c27d6b914" AS TABLE t"#,
            r#"CREATE TABLE "temp_table_0000111122223333444455556666aaaa" AS TABLE t"#,
        ],
        &[
            "DROP TABLE `db`.`m__dbt_tmp_0f8fad5b_d9cb_469f_a165_70867728950e`",
            "DROP TABLE `db`.`m__dbt_tmp_20240101_aaaa_4bbb_8ccc_ddddeeeeffff`",
        ],
        &["DROP TABLE `db`.`n__dbt_tmp_0f8fad5b_d9cb_469f_a165_70867728950e`"],
        &[
            "SELECT stage_20240131_235959.a FROM stage_20240131_235959",
            "SELECT stage_2025_02_01.a FROM stage_2025_02_01",
            "SELECT stage_1700000000123.a FROM stage_1700000000123",
            "SELECT stage_9f86d081884c.a FROM stage_9f86d081884c",
        ],
        &["TABLE trail_111122223333"],
        &["TABLE trail_444455556666"],
        &["SELECT sales_20240131 FROM t"],
        &["SELECT sales_20240201 FROM t"],
        &["SELECT a - 1"],
        &["SELECT a + 1"],
        &["SELECT f(1)"],
        &["SELECT f(1, 1)"],
    ];
    let mut seen = std::collections::BTreeSet::new();
    for pattern in patterns {
        let hash = redact(pattern[0]).normalized_hash;
        assert!(
            pattern
                .iter()
                .all(|sql| redact(sql).normalized_hash == hash),
            "{pattern:?}"
        );
        assert!(seen.insert(hash), "{pattern:?}");
    }
}

#[test]
fn a_quote_that_closes_too_late_bares_nothing() {
    let cases = [
        ("SELECT 'the Smiths' zq and zq Jones' car'", "SELECT ?…"),
        (
            "SELECT a WHERE n = '%a AND m LIKE '%zq%' AND c = 'x'",
            "SELECT ? WHERE ? = ?…",
        ),
        ("SELECT a WHERE n = zq' AND m = 'zq'", "SELECT ? WHERE ? =…"),
        (r"SELECT 'a\' zq -- b'", "SELECT ?…"),
        (
            r"SELECT replace(a, '\', '/'), DATE'7391' FROM t",
            "SELECT replace(?, ?, ?), DATE? FROM t",
        ),
        ("SELECT 'O'zq', 'D'zq'", "SELECT ?…"),
        ("SELECT /* a /* b */ zq */ 1", "SELECT…"),
    ];
    check_all(cases, |sql| shown(failed(sql)));
}

#[test]
fn positions_and_sizes_stay_but_values_that_look_like_them_go() {
    let unchanged = [
        "SELECT a, CAST(b AS decimal(12,2)) FROM t GROUP BY 1, 2 ORDER BY 2 DESC, a, 1",
        "SELECT CAST(a AS array(row(b varchar(10), c timestamp(3) with time zone)))",
        "SELECT * FROM ((TABLE a) UNION (TABLE b) ORDER BY 1) ORDER BY 2 NULLS LAST;",
        "CREATE EXTERNAL TABLE t (a char(2), b struct<c:decimal(9, 2)>)",
        "ALTER TABLE 2024_logs RENAME TO \"old_logs\"",
    ];
    check_all(unchanged.map(|sql| (sql, sql)), |sql| shown(redact(sql)));
    let cases = [
        (
            "SELECT 1, 2 ORDER BY 1 LIMIT 5, 6",
            "SELECT ?, ? ORDER BY 1 LIMIT ?, ?",
        ),
        (
            "GROUP BY 1 + a, f(2, 3), 7391, 1.5, '1'",
            "GROUP BY ? + a, f(?, ?), ?, ?, ?",
        ),
        (
            "SELECT f(a ORDER BY 1) OVER (ORDER BY 2)",
            "SELECT f(a ORDER BY ?) OVER (ORDER BY ?)",
        ),
        (
            "SELECT a GROUP BY 1 UNION SELECT 2, 3",
            "SELECT a GROUP BY 1 UNION SELECT ?, ?",
        ),
        (
            "SELECT char(65), CAST(decimal(7) AS int)",
            "SELECT char(?), CAST(decimal(?) AS int)",
        ),
        (
            "CREATE TABLE t AS SELECT timestamp(17)",
            "CREATE TABLE t AS SELECT timestamp(?)",
        ),
        (
            "ALTER TABLE t ADD PARTITION (a = char(65))",
            "ALTER TABLE t ADD PARTITION (a = char(?))",
        ),
    ];
    check_all(cases, |sql| shown(redact(sql)));
}

#[test]
fn the_statement_within_execute_immediate_is_redacted_as_one() {
    let sql = "EXECUTE IMMEDIATE 'SELECT rate FROM fx WHERE a = ''zq'' -- zq' USING 7391";
    assert_eq!(
        shown(redact(sql)),
        "EXECUTE IMMEDIATE 'SELECT rate FROM fx WHERE a = ?' USING ?"
    );
    assert_eq!(shown(failed(sql)), "EXECUTE IMMEDIATE ? USING ?");
    assert_eq!(
        shown(redact("EXECUTE IMMEDIATE 'zq'")),
        "EXECUTE IMMEDIATE ?"
    );
}

/// Each hidden word is a known column, so that a fault of the lexer would show it.
#[test]
fn duckdb_is_lexed_by_its_own_rules() {
    let cases = [
        (
            "SELECT /* a /* b */ rate */ currency FROM fx",
            "SELECT  currency FROM fx",
        ),
        (r"SELECT E'a\' rate', e'\\' FROM fx", "SELECT ?, ? FROM fx"),
        (
            "SELECT $$ rate ' $$, $é$ rate $$ $é$ FROM fx",
            "SELECT ?, ? FROM fx",
        ),
        (
            "SELECT $A$ $a$ rate $A$, $1 FROM fx",
            "SELECT ?, $? FROM fx",
        ),
        (
            "FROM fx SELECT {'a': rate // 2}, rate::decimal(9, 2)",
            "FROM fx SELECT {?: rate // ?}, rate::decimal(9, 2)",
        ),
        ("FROM fx SELECT $a$ rate", "FROM fx SELECT…"),
        ("FROM fx SELECT /* /* */ rate", "FROM fx SELECT…"),
        ("FROM fx SELECT 1$$ rate $$", "FROM fx SELECT…"),
        ("FROM fx SELECT E'a'\n'\\' rate '", "FROM fx SELECT ?…"),
    ];
    for has_failed in [false, true] {
        check_all(cases, |sql| {
            shown(redact_query(
                sql,
                Dialect::DuckDb,
                has_failed,
                &shop(),
                &*LAKE,
            ))
        });
    }
}

#[test]
fn what_duckdb_could_take_for_a_path_or_a_value_goes() {
    let cases = [
        (
            r#"SELECT * FROM "s3://b/customer=zq/x.parquet""#,
            r#"SELECT * FROM "?1""#,
        ),
        (
            "SELECT * FROM 's3://zq', zq.csv",
            r#"SELECT * FROM ?, "?1"."?2""#,
        ),
        (
            r#"SELECT * FROM read_csv("zq")"#,
            r#"SELECT * FROM read_csv("?1")"#,
        ),
        (
            r#"PIVOT (FROM "shop".fx) ON currency IN (zq)"#,
            r#"PIVOT (FROM "shop".fx) ON currency IN ("?1")"#,
        ),
    ];
    check_all(cases, |sql| {
        shown(redact_query(sql, Dialect::DuckDb, false, &shop(), &*LAKE))
    });
}

#[test]
fn a_view_is_redacted_in_the_grammar_of_its_engine() {
    let trino = [
        (
            r#"CREATE VIEW "db"."v" COMMENT 'zq' AS SELECT hmac("e mail", 'zq') h FROM t -- zq"#,
            r#"CREATE VIEW "db"."v" COMMENT ? AS SELECT hmac("e mail", ?) h FROM t"#,
        ),
        (
            "WITH paid AS (SELECT count_if(a = 'zq') zq, a = 'eu' is_eu FROM t WHERE b = 'paid') SELECT zq n, is_eu FROM paid",
            r#"WITH paid AS (SELECT count_if(a = ?) "?1", a = ? is_eu FROM t WHERE b = ?) SELECT "?1" n, is_eu FROM paid"#,
        ),
    ];
    check_all(trino, |sql| shown(redact_view(sql, ViewEngine::Trino)));
    let hive = [
        (
            r#"SELECT a FROM t WHERE b = "zq" OR c = 'it\'s zq'"#,
            "SELECT a FROM t WHERE b = ? OR c = ?",
        ),
        (
            r#"CREATE VIEW `v` AS SELECT r'\d', "zq", r'\', 'zq\''"#,
            "CREATE VIEW `v` AS SELECT ?, ?,…",
        ),
        (
            r#"SELECT a = "zq@b" AS `zq@b` FROM t"#,
            "SELECT a = ? AS `?1` FROM t",
        ),
        ("SELECT a /* b /* c */ zq */ FROM t", "SELECT a…"),
        ("SELECT a -- b \\\n zq\nFROM t", "SELECT a…"),
    ];
    check_all(hive, |sql| shown(redact_view(sql, ViewEngine::Hive)));
}
