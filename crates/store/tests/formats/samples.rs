//! One of every stored type and enum variant.
//!
//! Each struct is written out in full, so that a new field fails to compile here. Neighbouring fields
//! have different values, so that a swap of two shows.

use athena_agent_model::*;
use athena_agent_store::*;

const QUERIES: usize = 8;
const EFFECTS: [WriteEffect; 5] = {
    use WriteEffect::*;
    [Fill, Create, Rename, Alter, Drop]
};
const REASONS: [Reason; 16] = {
    use Reason::*;
    [
        FootersOff,
        FootersPending,
        UnreadableFile,
        UncountedFormat,
        UnsupportedFormat,
        ListingPending,
        UnclearProjection,
        DeleteFiles,
        HistoryExpired,
        NoData,
        Denied,
        RequesterPays,
        S3Off,
        MissingLocation,
        UnreadableMetadata,
        Unavailable,
    ]
};

fn at(hours: i64) -> Time {
    "2026-12-30T00:00:00.250Z".parse::<Time>().unwrap() + chrono::TimeDelta::hours(hours)
}

fn name(number: usize) -> TableName {
    TableName::new("catalog", "shop", &format!("t{number}"))
}

fn text(text: &str) -> Option<String> {
    Some(text.to_owned())
}

fn columns() -> Vec<Column> {
    let field = Field {
        name: "field".to_owned(),
        data_type: DataType::Array(Box::new(DataType::Unparsed("?".to_owned()))),
        comment: text("on a field"),
    };
    let key = Box::new(DataType::scalar("varchar"));
    vec![Column {
        name: "id".to_owned(),
        data_type: DataType::Map(key, Box::new(DataType::Row(vec![field]))),
        comment: text("on a column"),
        tags: vec![Tag::new("lf:level", "low")],
    }]
}

fn upstreams() -> Vec<Upstream> {
    let flow = ColumnFlow {
        upstream: "from".to_owned(),
        downstream: "to".to_owned(),
    };
    vec![Upstream {
        table: name(1),
        columns: [flow].into(),
    }]
}

fn write_table(store: &mut Transaction<'_>, number: usize) -> Result<(), Error> {
    use ConstraintKind::*;
    let constraint = |kind| Constraint {
        kind,
        columns: vec!["id".to_owned()],
        expression: "day(id)".to_owned(),
    };
    let table = Table {
        name: name(number),
        object: Object {
            kind: [
                ObjectKind::Table,
                ObjectKind::View,
                ObjectKind::MaterializedView,
            ][number % 3],
            comment: text("on a table"),
            tags: vec![Tag::new("format", "iceberg")],
        },
        columns: columns(),
        sql: text(&"long enough to be compressed ".repeat(10)),
        constraints: [PartitionBy, ClusterBy, SortingKey].map(constraint).into(),
    };
    let view = ViewSource {
        default_database: Some(name(0).parent().clone()),
        is_hive: false,
        is_redacted: true,
        inputs: vec![name(1)],
        sql_digest: -5,
    };
    let encoded = EncodedTable::new(&table, Some(&view), None).unwrap();
    store.put_table(&table, &encoded, at(1), at(2), &Default::default())?;
    let measurement = Measurement {
        metrics: Metrics {
            row_count: Some(1),
            size_bytes: Some(2),
            updated_at: Some(at(3)),
            file_count: Some(4),
        },
        absences: Absences {
            row_count: Some(REASONS[number]),
            size_bytes: None,
            updated_at: Some(Reason::NoData),
        },
        detail: text("a detail"),
        health: StorageHealth {
            partitions: 1,
            delete_files: 2,
            snapshots: 3,
            unregistered_folders: 4,
            unregistered_bytes: 5,
            emptied_partitions: 6,
        },
    };
    store.put_measurement(&table.name, &measurement, at(4))
}

fn query(number: usize) -> Query {
    use ClientName::{Hex, Looker, Metabase, Mode, QuickSight, Redash, Tableau};
    use LineagePrecision::{Columns, Tables, Unknown};
    let clients = [
        ClientName::Dbt,
        Looker,
        Metabase,
        Redash,
        QuickSight,
        Tableau,
        Mode,
        Hex,
    ];
    Query {
        id: format!("q{number}"),
        workgroup: "primary".to_owned(),
        started_at: at(1),
        finished_at: at(2),
        status: [
            QueryStatus::Success,
            QueryStatus::Failed,
            QueryStatus::Canceled,
        ][number % 3],
        scanned_bytes: u64::MAX,
        cost_usd: Some(0.5),
        principal: Principal {
            role: text("role"),
            user: text("user"),
        },
        sql: "SELECT ?".to_owned(),
        statement: StatementSummary {
            kind: "SELECT".to_owned(),
            is_redacted: true,
            is_truncated: false,
            sql_hash: text("a"),
            normalized_hash: text("b"),
            default_database: Some(name(0).parent().clone()),
            inputs: vec![name(1)],
            outputs: vec![name(2)],
            has_complete_lineage: true,
            precision: Some([Columns, Tables, Unknown][number % 3]),
            client: Some(Client {
                name: clients[number],
                dashboard: text("7"),
                dbt: Some(Dbt {
                    node_id: text("model.shop.orders"),
                    resource_type: text("model"),
                    version: text("1.9"),
                }),
            }),
            filter_names: vec!["id".to_owned()],
        },
        details: QueryDetails {
            statement_type: text("DML"),
            timings: Timings {
                total_ms: Some(1),
                engine_ms: Some(2),
                planning_ms: Some(3),
                queue_ms: Some(4),
                pre_processing_ms: Some(5),
                post_processing_ms: Some(6),
            },
            dpu_count: Some(4.0),
            error: Some(QueryError {
                name: text("COLUMN_NOT_FOUND"),
                category: Some(2),
                number: Some(1006),
            }),
            is_reused: number & 1 > 0,
            is_own: number & 2 > 0,
            is_duckdb: number & 4 > 0,
            exact_hash: Some(-9),
        },
    }
}

fn write_changes(store: &mut Transaction<'_>) -> Result<(), Error> {
    use ChangeKind::*;
    for kind in [
        TableCreated,
        TableDropped,
        ColumnAdded,
        ColumnDropped,
        ColumnRetyped,
        ViewChanged,
        PartitioningChanged,
        LocationChanged,
        RowsFell,
    ] {
        store.add_change(&Change {
            at: at(1),
            table: name(0),
            kind,
            column: text("id"),
            before: text("before"),
            after: text("after"),
            affects: vec![Affected {
                table: name(1),
                columns: vec!["to".to_owned()],
            }],
        })?;
    }
    Ok(())
}

fn write_lineage(store: &mut Transaction<'_>) -> Result<(), Error> {
    let lineage = Lineage {
        downstream: name(0),
        upstreams: upstreams(),
    };
    for (number, effect) in EFFECTS.into_iter().enumerate() {
        let trace = WriteTrace {
            target: name(0),
            effect,
            upstreams: upstreams(),
            created_columns: Some(vec!["to".to_owned()]),
            untraced: Some(("INSERT".to_owned(), name(0).parent().clone())),
        };
        store.add_write(&format!("q{number}"), at(2), &trace)?;
    }
    let mut write = store.write_of("q0")?.unwrap();
    write.origins = Some(lineage.clone());
    write.is_lasting = true;
    let resolution = Resolution {
        starts_afresh: true,
        lacks_origins: false,
    };
    store.resolve_write(&write, resolution)?;
    for source in [LineageSource::Views, LineageSource::History] {
        let record = LineageRecord {
            source,
            lineage: lineage.clone(),
            views: [name(1)].into(),
            changed_at: at(3),
        };
        store.put_lineage(&record, Some(at(2)))?;
    }
    let shape = TableShape {
        is_view: true,
        columns: columns().into(),
        columns_since: at(1),
    };
    store.add_past_columns(&name(0), &shape, at(3))?;
    for (number, answer) in [Lookup::Found(shape), Lookup::Missing, Lookup::Refused]
        .into_iter()
        .enumerate()
    {
        store.put_lookup(
            &name(number),
            &KnownTable {
                answer,
                as_of: at(4),
            },
        )?;
    }
    Ok(())
}

fn write_progress(store: &mut Transaction<'_>) -> Result<(), Error> {
    let window = HistoryWindow {
        floor: at(1),
        frontier: at(2),
        cursors: vec![HistoryCursor {
            token: text("token"),
            newest: Some(at(3)),
            reached: Some(at(4)),
            until: at(5),
        }],
        open: [("running".to_owned(), at(6))].into(),
        first_page: Some(-7),
    };
    store.set_history_window("primary", Some(&window))?;
    let progress = HistoryProgress {
        workgroup: "primary".to_owned(),
        complete: Some(at(1)..at(2)),
        opened: vec!["running".to_owned()],
        closed: vec!["ended".to_owned()],
    };
    store.add_history_progress(&progress, at(3))
}

/// Singletons are JSON, in which a new field needs only a default. These show a field that is renamed.
fn write_singletons(store: &mut Transaction<'_>) -> Result<(), Error> {
    store.update_singleton(|settings: &mut Settings| {
        settings.instance = text("123456789012.eu-west-1");
        settings.secret = "secret".to_owned();
        settings.policy = Some(Policy {
            identity: Identity::User,
            redacts_queries: false,
            redacts_views: false,
            ..Policy::default()
        });
    })?;
    store.update_singleton(|times: &mut CollectionTimes| {
        times.began.extend(Cycle::ALL.map(|cycle| (cycle, at(1))))
    })?;
    store.update_singleton(|status: &mut HistoryStatus| status.has_been_complete = true)?;
    store.update_singleton(|status: &mut CatalogStatus| {
        status.first_listed_at = Some(at(1));
        status.unknown.push(UnknownPart {
            name: "database crm".to_owned(),
            is_transient: false,
            had_tables: true,
        });
    })?;
    store.update_query_totals(at(0)).map(drop)
}

pub fn write(store: &mut Transaction<'_>) -> Result<(), Error> {
    (0..REASONS.len()).try_for_each(|number| write_table(store, number))?;
    (0..QUERIES).try_for_each(|number| store.add_query(&query(number)).map(drop))?;
    write_changes(store)?;
    write_lineage(store)?;
    write_progress(store)?;
    write_singletons(store)
}

/// All that [`write`] stored, as text. Some of it is found by digests, which must stay the same too.
pub fn read(store: &Transaction<'_>) -> Result<Vec<String>, Error> {
    let all = Revision::MAX;
    let mut queries = store.queries_by_revision(0, all)?.into_iter();
    assert!(
        (0..QUERIES).all(|number| queries.next().map(|(_, found)| found) == Some(query(number)))
    );
    let lookups = [0, 1, 2].map(|number| store.looked_up_table(&name(number)));
    Ok(vec![
        format!("{:?}", store.tables_by_revision(0, all)?),
        format!("{:?}", store.has_table_called("t0")?),
        format!("{:?}", store.measurements_by_revision(0, all)?),
        format!("{:?}", store.past_metrics(&name(0))?),
        format!("{:?}", store.changes_by_revision(0, all)?),
        format!("{:?}", store.writes_by_id(0)?),
        format!("{:?}", store.write_of("q0")?),
        format!("{:?}", store.origins_of(&name(0), at(0))?),
        format!("{:?}", store.lineage_from(&name(1))?),
        format!("{:?}", store.past_columns(&name(0), at(2))?),
        format!("{lookups:?}"),
        format!("{:?}", store.history_windows()?),
        format!("{:?}", store.history_progress(0, all)?),
        format!("{:?}", store.singleton::<Settings>()?),
        format!("{:?}", store.singleton::<CollectionTimes>()?),
        format!("{:?}", store.singleton::<HistoryStatus>()?),
        format!("{:?}", store.singleton::<CatalogStatus>()?),
    ])
}
