use athena_agent_model::Scope;
use athena_agent_sql::{MAX_SQL_BYTES, Refusal, guard};
use serde_json::json;

use crate::{check_all, names, shop, statements};

fn scope() -> Scope {
    serde_json::from_value(json!({"exclude": [{"schema": "hr"}, {"table": "*_pii"}]})).unwrap()
}

fn verdict(sql: &str, scope: &Scope) -> String {
    match guard(sql, &shop(), scope) {
        Ok(_) => "passes".to_owned(),
        Err(Refusal::TableOutOfScope(name)) => name.to_string(),
        Err(Refusal::DatabaseOutOfScope(name)) => name.to_string(),
        Err(refusal) => format!("{refusal:?}"),
    }
}

#[test]
fn ordinary_reads_pass_with_or_without_a_scope() {
    let selects =
        statements().filter(|sql| sql.starts_with("SELECT") && !sql.contains("system.query"));
    let others = [
        "SELECT update, merge, unload, optimize AS set, t.update x FROM t WHERE a = ? AND b LIKE '; DROP TABLE t'",
        "SELECT CAST(a AS ROW(a ARRAY(MAP(INT, TIMESTAMP(3) WITH TIME ZONE)))), a IS NOT DISTINCT FROM b FROM t",
        "SELECT json_exists(a, 'lax $' TRUE ON ERROR), json_array(1, NULL NULL ON NULL RETURNING VARCHAR), json_object()",
        "SELECT count(DISTINCT a), -a % 2, NOT b, DOUBLE PRECISION '1', current_timestamp(3), ARRAY[], ARRAY[1][1] FROM t",
        "SELECT a window, b filter, c over, d rows, e limit FROM t sample, u offset, v top ORDER BY range DESC LIMIT ALL",
        "SELECT sum(a) OVER (ORDER BY b RANGE BETWEEN INTERVAL '1' DAY PRECEDING AND UNBOUNDED FOLLOWING) FROM t",
        "SELECT ALL * FROM t FOR VERSION AS OF 1 x, ((SELECT 1)) y, (u) WHERE (a, b) IN ((1, 2)) GROUP BY ()",
        "WITH function AS (SELECT 1) SELECT * FROM function FETCH NEXT ROW ONLY",
        "(SELECT 1) UNION (VALUES ROW(2))",
        "VALUES 1, -2",
        "TABLE t",
        "EXPLAIN ANALYZE SELECT 1",
        "SHOW CREATE TABLE `my-db`.`t`",
        "SHOW CREATE VIEW \"v\"",
        "SHOW PARTITIONS t",
        "DESCRIBE t",
    ];
    let cases: Vec<_> = selects.chain(others).map(|sql| (sql, "passes")).collect();
    for scope in [Scope::default(), scope()] {
        check_all(cases.clone(), |sql| verdict(sql, &scope));
    }
}

#[test]
fn anything_but_one_read_is_refused() {
    let too_long = format!("SELECT {}", "1".repeat(MAX_SQL_BYTES));
    let cases = [
        ("/* SELECT */ DELETE FROM t", "NotReadOnly(Delete)"),
        ("DROP TABLE t", "NotReadOnly(DropTable)"),
        (
            "UNLOAD (SELECT 1) TO 's3://b/' WITH (format = 'JSON')",
            "NotReadOnly(Unload)",
        ),
        ("EXECUTE saved", "NotReadOnly(Execute)"),
        ("PREPARE p FROM SELECT 1", "NotReadOnly(Prepare)"),
        ("CALL f()", "NotReadOnly(Unknown)"),
        (
            "EXPLAIN ANALYZE INSERT INTO t SELECT 1",
            "NotReadOnly(Insert)",
        ),
        (
            "EXPLAIN (FORMAT JSON) ANALYZE CREATE TABLE t AS SELECT 1",
            "NotReadOnly(CreateTableAsSelect)",
        ),
        (
            "WITH c AS (SELECT 1) INSERT INTO t TABLE c",
            "NotReadOnly(Insert)",
        ),
        (
            "WITH c AS (UPDATE db.t SET a = 1) SELECT 1",
            "NotReadOnly(Update)",
        ),
        ("SELECT 1 INTO t", "NotReadOnly(Insert)"),
        ("SELECT 1; DROP TABLE t", "SeveralStatements"),
        ("SELECT 1 --x\r; DROP TABLE t", "SeveralStatements"),
        (r"SELECT '\'; DROP TABLE t --'", "SeveralStatements"),
        (r"SHOW TABLES '\'; DROP TABLE t --'", "Malformed"),
        ("SELECT 1) UNION (SELECT 2", "Malformed"),
        ("SELECT 'a", "Malformed"),
        ("-- nothing\n;", "Empty"),
        (&too_long, "TooLong"),
        (
            "USING EXTERNAL FUNCTION f() RETURNS INT LAMBDA 'l' SELECT f()",
            "ExternalFunction",
        ),
        (
            "WITH FUNCTION f() RETURNS INT RETURN 1 SELECT f()",
            "ExternalFunction",
        ),
        (
            "SELECT * FROM TABLE/**/(\"system\".query(query => 'DROP TABLE t'))",
            "TableFunction",
        ),
    ];
    check_all(cases, |sql| verdict(sql, &Scope::default()));
}

#[test]
fn a_scope_refuses_what_could_reach_beyond_it() {
    let cases = [
        (
            "SELECT * FROM t WHERE a IN (SELECT a FROM \"HR\".pay)",
            "hr.pay",
        ),
        ("WITH unused AS (TABLE hr.pay) SELECT 1", "hr.pay"),
        (
            "WITH a_pii AS (SELECT * FROM a_pii) SELECT * FROM a_pii",
            "shop.a_pii",
        ),
        (
            "SELECT * FROM (WITH a_pii AS (SELECT 1) TABLE a_pii), a_pii",
            "shop.a_pii",
        ),
        ("SELECT * FROM \"a_pii$files\"", "shop.a_pii"),
        ("EXPLAIN SELECT * FROM a_pii", "shop.a_pii"),
        ("SHOW COLUMNS IN pay FROM hr", "hr.pay"),
        ("DESCRIBE DATABASE hr", "hr"),
        ("SELECT * FROM information_schema.tables", "ListsNames"),
        ("SELECT * FROM system.jdbc.tables", "ListsNames"),
        ("SHOW TABLES", "ListsNames"),
        ("SHOW DATABASES", "ListsNames"),
        ("SELECT FROM WHERE", "UnknownTables"),
    ];
    check_all(cases, |sql| verdict(sql, &scope()));
    check_all(cases.map(|(sql, _)| (sql, "passes")), |sql| {
        verdict(sql, &Scope::default())
    });
}

#[test]
fn the_text_to_run_has_its_literals_but_no_comments() {
    let sql = guard("/* a */ SELECT '--zq', 1-/**/-2 ; -- b", &shop(), &scope()).unwrap();
    assert_eq!(sql.as_str(), "SELECT '--zq', 1- -2");
    assert!(!format!("{sql:?}").contains("zq"));
}

#[test]
fn passed_sql_tells_its_tables() {
    for scope in [Scope::default(), scope()] {
        let sql = guard(
            r#"WITH c AS (TABLE db.a) SELECT * FROM c, "b$files""#,
            &shop(),
            &scope,
        )
        .unwrap();
        assert_eq!(names(sql.tables()), "db.a b");
    }
}
