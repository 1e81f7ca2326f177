//! Lineage leads from the inputs to an output, and only from columns that exist.

#![no_main]

use athena_agent_fuzz::catalog::{CATALOG, shop};
use athena_agent_sql::{Analysis, Analyzer, Schemas, ViewEngine};

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let mut analyzer = Analyzer::new();
    check(&analyzer.analyze(sql, &shop(), &*CATALOG));
    for engine in [ViewEngine::Trino, ViewEngine::Hive] {
        let view = shop().table("view");
        check(&analyzer.analyze_view(&view, &[], sql, engine, &shop(), &*CATALOG));
    }
});

fn check(analysis: &Analysis) {
    let Analysis {
        inputs,
        outputs,
        named_tables,
        ..
    } = analysis;
    assert!(
        named_tables.is_superset(&(inputs | outputs)),
        "{analysis:?}"
    );
    let Some(lineage) = &analysis.lineage else {
        return;
    };
    assert!(outputs.contains(&lineage.downstream), "{analysis:?}");
    for upstream in &lineage.upstreams {
        assert!(inputs.contains(&upstream.table), "{analysis:?}");
        assert_ne!(upstream.table, lineage.downstream);
        if let Some(columns) = CATALOG.columns(&upstream.table) {
            let exists = |name| columns.iter().any(|column| column.name == name);
            assert!(
                upstream.columns.iter().all(|flow| exists(&*flow.upstream)),
                "{analysis:?}"
            );
        }
    }
}
