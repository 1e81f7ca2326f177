use athena_agent_sql::{Dialect, possible_names};

use crate::{check_all, names, shop, table};

#[test]
fn a_table_is_found_however_broken_the_text() {
    let cases = [
        "SELEC * FORM HR.pay",
        r#"SELECT * FROM "awsdatacatalog"."hr"."pay$files""#,
        "SELECT hr.pay.a FROM",
        "DROP TABLE `hr.pay`",
        "SELECT 'no end FROM hr.pay",
        "SELECT /* no end FROM hr . \"pay\"",
        r#"SELECT 'it\'s', 'a\'' FROM hr.pay"#,
        "EXECUTE IMMEDIATE 'TABLE hr.pay'",
    ];
    for sql in cases {
        assert!(
            possible_names(sql, Dialect::Athena, &shop()).contains(&table("hr", "pay")),
            "{sql}"
        );
    }
    let unquoted = possible_names("TABLE hr-eu.2024_pay", Dialect::Athena, &shop());
    assert!(unquoted.contains(&table("hr-eu", "2024_pay")));
}

#[test]
fn comments_strings_and_paths_name_no_table() {
    let cases = [
        ("SELECT 'a', 1 FROM t /* b /* c */ d */", "t"),
        ("SELECT $$ a $$ FROM db.t", "db.t db"),
        (r#"SELECT * FROM "s3://b/customer=zq/x""#, ""),
        (r#"SELECT * FROM "s3://b/customer=zq/x.parquet""#, ""),
    ];
    check_all(cases, |sql| {
        names(&possible_names(sql, Dialect::DuckDb, &shop()))
    });
}
