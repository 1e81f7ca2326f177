//! Names that redaction hides: aliases that repeat a literal, and unknown words in a failed query.

use athena_agent_sql::{Dialect, Precision, redact, redact_query};

use crate::redaction::{failed, shown};
use crate::{LAKE, analyze, check_all, flows, shop};

#[test]
fn a_value_without_quotes_is_not_taken_for_a_table_because_of_a_word_in_it() {
    for sql in [
        "SELECT id FROM orders WHERE note = Letter from Zq",
        "SELECT id FROM orders WHERE note = Invite to join Zq",
        "SELECT id FROM orders WHERE note = Moved into Zq",
        "SELECT Letter from Zq FROM orders",
        "INSERT INTO orders VALUES (1, Oak table Zq)",
        "SELEC Letter from Zq FROM orders",
        "UPDATE orders SET note = Letter from Zq WHERE id = 1",
        "SELECT id FROM orders JOIN fx ON note = Please join Zq",
        "SHOW PARTITIONS orders Moved into Zq",
        "Delete from Zq the table orders please",
    ] {
        let text = failed(sql).text;
        assert!(!text.contains("Zq") && text.contains("orders"), "{text}");
    }
}

#[test]
fn an_alias_that_repeats_a_literal_goes_wherever_it_is_used() {
    let cases = [
        (
            r#"SELECT count_if(a = 'zq@example.com') AS "zq@example.com" FROM t"#,
            r#"SELECT count_if(a = ?) AS "?1" FROM t"#,
        ),
        (
            r#"SELECT a = 'Zq' ZQ FROM t ORDER BY "zq""#,
            r#"SELECT a = ? "?1" FROM t ORDER BY "?1""#,
        ),
        (
            r#"SELECT 'eu', a "total eu", b totalEU, c eu30, d euro FROM t"#,
            r#"SELECT ?, a "?1", b "?2", c "?3", d euro FROM t"#,
        ),
        (
            "SELECT a LIKE '%New York%' AS innewyorkcity FROM t",
            r#"SELECT a LIKE ? AS "?1" FROM t"#,
        ),
        (
            r#"SELECT a = 'ÉZ' AS "éz", a = '北京' AS "在北京的" FROM t"#,
            r#"SELECT a = ? AS "?1", a = ? AS "?2" FROM t"#,
        ),
        (
            "SELECT a > 7391 AS over_7391, 1 AS col1 FROM t",
            r#"SELECT a > ? AS "?1", ? AS col1 FROM t"#,
        ),
        (
            "WITH zq (zq_id) AS (SELECT a FROM t WHERE b = 'zq') SELECT zq.zq_id FROM zq",
            r#"WITH "?1" ("?2") AS (SELECT a FROM t WHERE b = ?) SELECT "?1"."?2" FROM "?1""#,
        ),
        (
            "SELECT zq FROM (VALUES 'zq') AS t (zq)",
            r#"SELECT "?1" FROM (VALUES ?) AS t ("?1")"#,
        ),
        (
            "SELECT CAST(ROW('zq') AS ROW(zq varchar))",
            r#"SELECT CAST(ROW(?) AS ROW("?1" varchar))"#,
        ),
        (
            r#"SELECT 'zq', "a"zq FROM t"#,
            r#"SELECT ?, "a" "?1" FROM t"#,
        ),
        (
            "INSERT INTO t SELECT 'zq' AS zq",
            r#"INSERT INTO t SELECT ? AS "?1""#,
        ),
        (
            "CREATE TABLE temp_table_1f AS SELECT 'zq' AS zq",
            r#"CREATE TABLE temp_table_1f AS SELECT ? AS "?1""#,
        ),
    ];
    check_all(cases, |sql| shown(redact(sql)));
}

#[test]
fn a_name_of_the_catalog_stays_though_a_literal_repeats_it() {
    let statements = [
        "SELECT paid_at FROM paid WHERE paid_by = 'paid'",
        "SELECT sum(paid) AS paid FROM t WHERE a = 'paid'",
        "WITH paid AS (SELECT * FROM paid WHERE a = 'paid') TABLE paid",
        "CREATE TABLE t AS SELECT count_if(a = 'paid') AS paid_orders FROM u",
        "INSERT INTO t (paid) SELECT a = 'paid' AS paid FROM u",
        "CREATE EXTERNAL TABLE t (paid int COMMENT 'paid', b struct<paid:int>)",
        "ALTER TABLE t CHANGE a paid int COMMENT 'paid'",
        "SELECT date_trunc('day', a) AS day FROM t",
    ];
    for sql in statements {
        assert_eq!(
            redact(sql).text,
            sql.replace("'paid'", "?").replace("'day'", "?")
        );
    }
}

#[test]
fn a_hidden_alias_is_never_taken_for_a_column() {
    let text = redact(r#"CREATE TABLE t AS SELECT rate, currency = 'zq@b' AS "zq@b" FROM fx"#).text;
    assert!(!text.contains("zq"));
    let analysis = analyze(&text);
    assert_eq!(flows(&analysis), "rate < fx.rate");
    assert_eq!(analysis.precision, Precision::Tables);
}

#[test]
fn a_failed_statement_keeps_keywords_functions_known_names_and_tables() {
    let unchanged = [
        "SELECT amount FROM orders JOIN fx ON amount > rate WHERE dt < current_date - INTERVAL ? DAY",
        r#"SELECT "View ID", my_udf(ts) FROM "raw-events"."page-views" GROUP BY 1 ORDER BY 2 DESC"#,
        "SELECT CAST(address.city AS varchar(9)) FROM AwsDataCatalog.shop.customers",
        r#"SELECT gone.* FROM ((gone JOIN db.lost ON true)), "no-such""#,
        "MERGE INTO gone USING fx ON true WHEN MATCHED THEN UPDATE SET rate = fx.rate",
        "ALTER TABLE `db`.`gone` DROP IF EXISTS PARTITION (? = ?)",
        "DROP DATABASE gone CASCADE",
    ];
    check_all(unchanged.map(|sql| (sql, sql)), |sql| shown(failed(sql)));
}

#[test]
fn any_other_word_of_a_failed_statement_goes() {
    let cases = [
        (
            "SELECT zq, rate AS zq2 FROM fx f",
            "SELECT ?, rate AS ? FROM fx ?",
        ),
        ("dave.zq.Hunter", "?.?.?"),
        ("zq(1)", "?(?)"),
        (
            r#"SELECT rate FROM fx WHERE currency IN ("zq", `zq`, zq, Zq (Ltd))"#,
            "SELECT rate FROM fx WHERE currency IN (?, ?, ?, ? (?))",
        ),
        ("SELECT email FROM fx", "SELECT ? FROM fx"),
        (
            "SELECT extract(year FROM zq), 1 IS DISTINCT FROM zq",
            "SELECT extract(year FROM ?), ? IS DISTINCT FROM ?",
        ),
        (
            "SELECT 1 FROM fx WHER rate = zq, zq2",
            "SELECT ? FROM fx ? rate = ?, ?",
        ),
        (
            "SELECT 1 FROM fx JOIN t USING (zq)",
            "SELECT ? FROM fx JOIN t USING (?)",
        ),
        (
            r#"SELECT * FROM "s3://zq/a", "zq@example.com""#,
            "SELECT * FROM ?, ?",
        ),
        (
            "WITH zq AS (SELECT 'zq') SELECT * FROM zq",
            "WITH ? AS (SELECT ?) SELECT * FROM ?",
        ),
        (
            "SELECT * FROM UNNEST(zq) AS zq2(zq3)",
            "SELECT * FROM UNNEST(?) AS ?(?)",
        ),
        ("EXECUTE zq USING zq1, zq2", "EXECUTE ? USING ?, ?"),
        (
            "ALTER TABLE t DROP PARTITION (zq = `zq`)",
            "ALTER TABLE t DROP PARTITION (? = ?)",
        ),
    ];
    check_all(cases, |sql| shown(failed(sql)));
}

#[test]
fn a_prepared_statement_loses_unknown_words_and_can_still_be_traced() {
    let sql = r#"PREPARE p FROM INSERT INTO mart.rates SELECT f.currency, f.rate FROM fx f WHERE currency = "zq""#;
    let text = redact_query(sql, Dialect::Athena, false, &shop(), &*LAKE).text;
    assert!(!text.contains("zq"));
    let prepared = analyze(&text).prepares.clone().unwrap();
    assert_eq!(prepared.name, "p");
    assert_eq!(
        flows(&analyze(&prepared.sql)),
        "code < fx.currency; to_eur < fx.rate"
    );
}

#[test]
fn an_alias_that_is_a_whole_short_literal_is_hidden() {
    let sql =
        r#"SELECT count_if(c = 'IN') "IN", count_if(s IN ('M')) m FROM t GROUP BY DISTINCT 1, 2"#;
    assert_eq!(
        athena_agent_sql::redact(sql).text,
        r#"SELECT count_if(c = ?) "?1", count_if(s IN (?)) "?2" FROM t GROUP BY DISTINCT 1, 2"#
    );
}

#[test]
fn a_value_before_a_bracket_is_no_function() {
    let text = crate::redaction::failed("SELECT lower(1), date_trunc(2) WHERE 3 = Acme(UK)").text;
    assert_eq!(text, "SELECT lower(?), date_trunc(?) WHERE ? = ?(?)");
}
