use std::collections::BTreeSet;

use athena_agent_sql::{Analysis, Analyzer, Precision, ViewEngine};

use crate::{CORPUS, LAKE, analyze, cases, check_all, columns, edges, flows, names, shop, table};

fn outcome(analysis: &Analysis) -> String {
    let mark = match analysis.precision {
        Precision::Columns => "",
        Precision::Tables => " (partial)",
        Precision::Unknown => " (unknown)",
    };
    format!("{}{mark}", flows(analysis)).trim().to_owned()
}

fn view(names: &str, body: &str) -> String {
    view_by(ViewEngine::Trino, names, body)
}

fn view_by(engine: ViewEngine, names: &str, body: &str) -> String {
    outcome(&Analyzer::new().analyze_view(
        &table("mart", "v"),
        &columns(names),
        body,
        engine,
        &shop(),
        &*LAKE,
    ))
}

#[test]
fn the_corpus_is_traced_exactly() {
    for case in &CORPUS.cases {
        let analysis = analyze(&case.sql);
        let inputs: BTreeSet<_> = analysis.inputs.iter().map(ToString::to_string).collect();
        let output = analysis
            .lineage
            .as_ref()
            .map(|lineage| lineage.downstream.to_string());
        let mut wanted = case.columns.clone().unwrap_or_default();
        wanted.retain(|_, sources| !sources.is_empty());
        assert_eq!(
            (&inputs, &output, edges(&analysis), analysis.precision),
            (&case.inputs, &case.output, wanted, Precision::Columns),
            "{}",
            case.id
        );
    }
}

#[test]
fn flows_are_right_or_absent() {
    check_all(cases(include_str!("../data/flows.sql")), |sql| {
        outcome(&analyze(sql))
    });
}

#[test]
fn a_table_that_only_filters_is_still_upstream() {
    let analysis = analyze(
        "CREATE TABLE t AS WITH unused AS (TABLE refunds) SELECT rate FROM fx WHERE currency IN (SELECT currency FROM orders)",
    );
    let upstreams = &analysis.lineage.as_ref().unwrap().upstreams;
    assert_eq!(
        names(upstreams.iter().map(|upstream| &upstream.table)),
        "fx orders"
    );
    assert!(upstreams[1].columns.is_empty());
}

#[test]
fn a_stored_view_takes_its_columns_by_position() {
    assert_eq!(
        view("rate b", "SELECT * FROM fx"),
        "b < fx.rate; rate < fx.currency"
    );
}

#[test]
fn a_view_that_is_older_than_its_table_takes_them_by_name() {
    assert_eq!(
        view("dt dropped", "SELECT * FROM orders"),
        "dt < orders.dt (partial)"
    );
}

#[test]
fn views_of_hive_and_spark_are_traced() {
    let body = r#"SELECT `p`.`sku`, concat("it\"s", 'a\'', `t`.`k`), `n`, `w` FROM `shop`.`products` `p`
        LEFT SEMI JOIN `order_lines` l ON l.sku <=> p.sku
        LATERAL VIEW OUTER explode(`attrs`) `t` AS `k`, `v`
        LATERAL VIEW posexplode(split(title, " ")) u AS n, w WHERE sku RLIKE "a""#;
    assert_eq!(
        view_by(ViewEngine::Hive, "a b c d", body),
        "a < products.sku; b < products.attrs; d < products.title"
    );
}

#[test]
fn a_view_that_is_no_query_has_unknown_tables() {
    for body in ["", "DELETE FROM fx", "SELECT 'a FROM fx", "SELECT FROM fx"] {
        assert_eq!(view("a", body), "(unknown)", "{body}");
    }
}

#[test]
fn the_parts_of_a_row_that_a_query_builds_keep_their_own_sources() {
    let pair = "CAST(ROW(status, amount) AS ROW(key varchar, row double))";
    let exact = view("k v", "SELECT status, amount FROM orders");
    let unpivot = format!("SELECT k, v FROM orders, UNNEST(ARRAY[{pair}]) t (k, v)");
    assert_eq!(view("k v", &unpivot), exact);
    let fields = format!("SELECT r.key, r.row FROM (SELECT {pair} r FROM orders)");
    assert_eq!(view("k v", &fields), exact);
    let hidden = format!("SELECT max_by({pair}, dt).key FROM orders");
    assert_eq!(view("k", &hidden), "(partial)");
}

#[test]
fn arrays_keep_their_shape_through_functions_that_only_pick() {
    let unnest = |items: &str, prices: &str| {
        let from = format!(r#""raw-events".carts, UNNEST({items}, {prices}) t (s, q, p)"#);
        view("s q p", &format!("SELECT s, q, p FROM {from}"))
    };
    let picked = unnest("filter(items, i -> i.qty > 0)", "array_sort(prices)");
    assert_eq!(picked, unnest("items", "prices"));
    assert!(!picked.contains("partial"));
}

#[test]
fn a_stored_view_follows_names_that_moved() {
    let moved = view("rate currency", "SELECT * FROM fx");
    assert_eq!(moved, view("currency rate", "SELECT * FROM fx"));
}

#[test]
fn a_spark_view_without_backticks_still_has_strings_in_double_quotes() {
    let body = r#"SELECT concat(currency, "rate") FROM fx"#;
    assert_eq!(view_by(ViewEngine::Hive, "a", body), "a < fx.currency");
    assert_eq!(view("a", body), "a < fx.currency fx.rate");
}

#[test]
fn short_lived_tables_keep_their_own_names() {
    let build = analyze("CREATE TABLE m__dbt_tmp AS SELECT rate FROM fx__ha");
    assert_eq!(
        build.lineage.as_ref().unwrap().downstream,
        table("shop", "m__dbt_tmp")
    );
    assert_eq!(flows(&build), "rate < fx__ha.rate");
    let copy = analyze("INSERT INTO m (a) SELECT b FROM m__dbt_tmp");
    assert_eq!(flows(&copy), "a < m__dbt_tmp.b");
}

#[test]
fn unknown_columns_give_an_edge_between_tables_and_no_guess() {
    for (sql, source) in [
        ("INSERT INTO gone SELECT currency, rate FROM fx", "fx"),
        ("INSERT INTO mart.rates SELECT * FROM gone", "gone"),
        (
            "INSERT INTO mart.rates (code, to_eur) SELECT * FROM gone",
            "gone",
        ),
        (
            "MERGE INTO gone USING fx ON a = rate WHEN NOT MATCHED THEN INSERT VALUES (rate)",
            "fx",
        ),
    ] {
        let analysis = analyze(sql);
        let upstreams = &analysis.lineage.as_ref().unwrap().upstreams;
        assert_eq!(
            names(upstreams.iter().map(|upstream| &upstream.table)),
            source
        );
        assert_eq!(outcome(&analysis), "(partial)", "{sql}");
    }
}

#[test]
fn every_word_that_trino_does_not_reserve_can_be_a_name() {
    let templates = [
        ("CREATE TABLE t AS SELECT @ FROM s", "@ < s.@"),
        (
            "CREATE TABLE t AS SELECT @, b FROM s GROUP BY @, b ORDER BY b, @",
            "@ < s.@; b < s.b",
        ),
        (
            "CREATE TABLE t AS SELECT b, @ FROM s WHERE @ = 1 AND @ IS NULL ORDER BY @ DESC LIMIT 1",
            "@ < s.@; b < s.b",
        ),
        (
            "CREATE TABLE t AS SELECT @ + 60 AS x, 1 - @ y, @ * 2 z FROM s",
            "x < s.@; y < s.@; z < s.@",
        ),
        (
            "CREATE TABLE t AS SELECT @ AS x, max(@) y, f(1, @, 2) z FROM s",
            "x < s.@; y < s.@; z < s.@",
        ),
        ("CREATE TABLE t AS SELECT b AS @ FROM s", "@ < s.b"),
        (
            "CREATE TABLE t AS SELECT b @, 1 FROM s",
            "@ < s.b (partial)",
        ),
        (
            "CREATE TABLE t AS SELECT @.b FROM s @ JOIN u ON @.b = u.@",
            "b < s.b",
        ),
        (
            "CREATE TABLE t AS SELECT b FROM @ WHERE b IN (SELECT 1 FROM @ AS @)",
            "b < @.b",
        ),
        (
            "CREATE TABLE t AS WITH @ (@) AS (SELECT b FROM s) SELECT @ FROM @",
            "@ < s.b",
        ),
        (
            "CREATE TABLE t AS SELECT CASE WHEN @ THEN @ ELSE CAST(@ AS int) END x FROM s",
            "x < s.@",
        ),
        (
            "CREATE TABLE t AS SELECT (@)[1] x, @ IN (1) y, @ NOT LIKE 'a' z FROM s",
            "x < s.@; y < s.@; z < s.@",
        ),
        (
            "CREATE TABLE t AS SELECT rank() OVER (PARTITION BY @ ORDER BY @) x FROM s",
            "x < s.@",
        ),
        (
            "CREATE TABLE t AS SELECT count(DISTINCT @) x, trim(@) y, substr(@, 1) z FROM s",
            "x < s.@; y < s.@; z < s.@",
        ),
        ("INSERT INTO t (@) SELECT DISTINCT @ FROM s", "@ < s.@"),
        (
            "MERGE INTO t USING s ON t.b = s.b WHEN MATCHED THEN UPDATE SET @ = s.@",
            "@ < s.@",
        ),
    ];
    let words = include_str!("../data/non-reserved.txt").split_whitespace();
    let cases: Vec<_> = itertools::iproduct!(words, templates)
        .map(|(word, (sql, flows))| {
            let mut flows: Vec<_> = flows
                .split("; ")
                .map(|flow| flow.replace('@', word))
                .collect();
            flows.sort();
            (sql.replace('@', word), flows.join("; "))
        })
        .collect();
    let cases = cases
        .iter()
        .map(|(sql, flows)| (sql.as_str(), flows.as_str()));
    check_all(cases, |sql| outcome(&analyze(sql)));
}
