//! The catalog: its order, its sizes, and when its object list is withheld.

use std::collections::BTreeSet;
use std::sync::Arc;

use athena_agent_model::{Column, Constraint, ConstraintKind, DataType, Table};
use athena_agent_store::UnknownPart;

use super::*;

const SCHEMAS: &str = "IngestSchemas";
const DEFINITIONS: &str = "IngestSqlDefinitions";
const CONSTRAINTS: &str = "IngestTableConstraints";
const OBJECTS: &str = "IngestObjectInformation";

fn partitioned(count: usize) -> Vec<Table> {
    let mut tables = tables(count);
    for table in &mut tables {
        table.constraints.push(Constraint {
            kind: ConstraintKind::PartitionBy,
            columns: vec!["c".into()],
            expression: "c".into(),
        });
    }
    tables
}

/// Tables whose object list takes 5 MB, which is past the sandbox's limit.
fn with_long_list() -> Vec<Table> {
    let mut tables = tables(50);
    for table in &mut tables {
        table.object.comment = Some("x".repeat(100_000));
    }
    tables
}

/// The length of the last object list, all its parts together.
fn listed(got: &Received) -> Option<usize> {
    Some(got.held.get("lake")?.catalog()?.objects.as_ref()?.len())
}

fn unknown(is_transient: bool, had_tables: bool) -> Vec<UnknownPart> {
    let name = "database crm".into();
    vec![UnknownPart {
        name,
        is_transient,
        had_tables,
    }]
}

#[tokio::test]
async fn each_section_goes_in_one_request_of_one_upload_and_the_list_goes_last() {
    let rig = Rig::start().await;
    let mut tables = partitioned(2500);
    tables[0].columns.clear();
    tables[1].sql = None;
    tables[2].constraints.clear();
    rig.list(&tables);
    rig.end_listing(|status| status.listed_at = Some(at(1_700_000_005)));
    assert_eq!(rig.counts_of(Topic::Catalog).await, (3 * 2499 + 2500, 0));

    let got = rig.take_received();
    assert_eq!(got.order, [SCHEMAS, DEFINITIONS, CONSTRAINTS, OBJECTS]);
    let [upload] = &got.held["lake"].uploads[..] else {
        panic!("not one upload");
    };
    assert!(!upload.schemas.contains_key("AwsDataCatalog.shop.t0"));
    assert_eq!(listed(&got), Some(2500));
    let times = [
        got.schemas[0].state_at,
        got.definitions[0].state_at,
        got.constraints[0].state_at,
        got.objects[0].state_at,
    ];
    assert_eq!(times.map(|time| time.unwrap().seconds), [1_700_000_000; 4]);

    assert_eq!(rig.counts_of(Topic::Catalog).await, (0, 0));
}

#[tokio::test]
async fn a_section_goes_whole_up_to_32_mib_and_in_parts_beyond() {
    let rig = Rig::start().await;
    rig.backend.set_max_request_bytes(64 << 20);
    rig.backend.keep_only_counts();
    let mut tables = tables(34);
    for table in &mut tables {
        table.sql = Some("x".repeat(1_000_000));
    }
    for (count, requests) in [(33, 1), (34, 34)] {
        rig.list(&tables[..count]);
        rig.deliver(Topic::Catalog).await.unwrap();
        let got = rig.take_received();
        assert_eq!(
            (got.requests[DEFINITIONS], got.records[DEFINITIONS]),
            (requests, count)
        );
        assert_eq!((got.requests[SCHEMAS], got.requests[OBJECTS]), (1, 1));
    }
}

#[tokio::test]
async fn a_refusal_for_size_is_remembered_across_restarts_for_a_week() {
    let mut rig = Rig::start().await;
    rig.list(&with_long_list());
    for (days, refusals) in [(0, 1), (6, 0), (8, 1)] {
        rig.synq = direct(settings(&rig.backend));
        rig.clock_offset = TimeDelta::days(days);
        // The nanoseconds of `state_at` vary in length, and a request that is a byte shorter is tried again.
        rig.end_listing(|status| {
            status.listed_at = chrono::DateTime::from_timestamp(1_700_000_000, 0)
        });
        assert_eq!(rig.counts_of(Topic::Catalog).await, (150, 0));
        let got = rig.take_received();
        assert_eq!(got.oversized.len(), refusals, "day {days}");
        assert_eq!((got.schemas.len(), got.objects.len()), (1, 5));
        assert_eq!(listed(&got), Some(50));
    }
}

#[tokio::test]
async fn half_a_list_is_sent_again_whole() {
    let rig = Rig::start().await;
    rig.list(&with_long_list());
    // The first is the whole list, which is too large.
    let mut lists = 0..;
    rig.backend.on_call(move |call| {
        (call.method == OBJECTS && lists.next()? >= 2)
            .then_some(BackendFault::Refuse(Code::PermissionDenied))
    });
    rig.deliver(Topic::Catalog).await.unwrap_err();
    assert_eq!(listed(&rig.take_received()), Some(10));
    rig.stop_faults();
    rig.deliver(Topic::Catalog).await.unwrap();
    assert_eq!(listed(&rig.take_received()), Some(50));
}

#[tokio::test]
async fn a_list_in_parts_is_finished_after_its_delivery_is_dropped() {
    let rig = Rig::start().await;
    // With a low limit, the parts are small enough to be quick on a loaded machine.
    rig.backend.set_max_request_bytes(2000);
    rig.list(&tables(100));
    let first_part = Arc::new(tokio::sync::Notify::new());
    let notify = first_part.clone();
    rig.backend.on_call(move |call| {
        if call.method == OBJECTS && call.encoded.len() <= 2000 {
            notify.notify_one();
        }
        None
    });
    tokio::select! {
        biased;
        () = first_part.notified() => {}
        _ = rig.deliver(Topic::Catalog) => panic!("it ended before its first part"),
    }
    assert!(listed(&rig.backend.received()) < Some(100));
    rig.synq.finish_object_lists().await;
    assert_eq!(listed(&rig.backend.received()), Some(100));
}

#[tokio::test]
async fn a_section_that_is_not_offered_or_all_refused_does_not_block_the_list() {
    for (code, refused) in [(Code::Unimplemented, 0), (Code::InvalidArgument, 20)] {
        let rig = Rig::start().await;
        rig.refuse(code, "partition_by");
        rig.list(&partitioned(20));
        assert_eq!(rig.counts_of(Topic::Catalog).await, (60, refused));
        assert_eq!(listed(&rig.take_received()), Some(20));
    }
}

#[tokio::test]
async fn a_list_that_could_drop_unreadable_tables_is_withheld_and_stays_due() {
    for (is_first, had_tables, is_withheld) in [
        (true, false, true),
        (false, true, true),
        (false, false, false),
    ] {
        let rig = Rig::start().await;
        rig.list(&tables(3));
        if !is_first {
            rig.deliver(Topic::Catalog).await.unwrap();
            rig.take_received();
        }
        rig.end_listing(|status| status.unknown = unknown(false, had_tables));
        let counts = rig.deliver(Topic::Catalog).await.unwrap();
        let got = rig.take_received();
        assert_eq!(counts.unreadable, u64::from(is_withheld));
        assert_eq!(
            (got.schemas.len(), got.objects.is_empty()),
            (1, is_withheld)
        );
        let again = rig.deliver(Topic::Catalog).await.unwrap();
        assert_eq!(again.unreadable, u64::from(is_withheld));
    }
}

#[tokio::test]
async fn a_transient_fault_withholds_the_list_and_fails_the_delivery() {
    let rig = Rig::start().await;
    rig.list(&tables(3));
    rig.deliver(Topic::Catalog).await.unwrap();
    rig.take_received();
    rig.end_listing(|status| status.unknown = unknown(true, false));
    let error = rig.deliver(Topic::Catalog).await.unwrap_err();
    assert!(error.to_string().contains("database crm"), "{error}");
    assert_eq!(rig.take_received().order, [SCHEMAS, DEFINITIONS]);
}

#[tokio::test]
async fn an_empty_list_is_sent_only_after_a_confirmed_drop() {
    let rig = Rig::start().await;
    rig.list(&[]);
    rig.deliver(Topic::Catalog).await.unwrap();
    assert_eq!(rig.take_received().sign_ins, 0);
    rig.end_listing(|status| status.was_last_drop_confirmed = true);
    rig.deliver(Topic::Catalog).await.unwrap();
    let got = rig.take_received();
    assert_eq!((listed(&got), got.order), (Some(0), vec![OBJECTS]));
}

#[tokio::test]
async fn an_object_stays_in_the_list_without_its_details() {
    for poisoned in [1, 20] {
        let rig = Rig::start().await;
        rig.refuse(Code::InvalidArgument, "poison");
        let mut tables = tables(21);
        for table in &mut tables[..poisoned] {
            table.object.comment = Some("poison".into());
        }
        tables[20].object.comment = Some("x".repeat(5 << 20));
        rig.list(&tables);
        assert_eq!(rig.counts_of(Topic::Catalog).await, (63, 0));
        let got = rig.take_received();
        assert_eq!(listed(&got), Some(21));
        assert!(got.objects.iter().all(|list| !list.objects.is_empty()));
    }
}

#[tokio::test]
async fn a_list_that_is_all_refused_fails_and_stays_due() {
    for count in [2, 50] {
        let rig = Rig::start().await;
        rig.refuse(Code::InvalidArgument, "BASE TABLE");
        rig.list(&tables(count));
        rig.deliver(Topic::Catalog).await.unwrap_err();
        assert_eq!(listed(&rig.take_received()), None);
        rig.stop_faults();
        rig.deliver(Topic::Catalog).await.unwrap();
        assert_eq!(listed(&rig.take_received()), Some(count));
    }
}

#[tokio::test]
async fn a_definition_that_is_too_large_spoils_only_itself() {
    let rig = Rig::start().await;
    let mut tables = tables(10);
    tables[5].sql = Some("x".repeat(4 << 20));
    rig.list(&tables);
    assert_eq!(rig.counts_of(Topic::Catalog).await, (29, 1));
    let got = rig.take_received();
    let ids: BTreeSet<_> = got
        .definitions
        .iter()
        .map(|request| &request.upload_id)
        .collect();
    assert_eq!(ids, [&got.objects[0].upload_id].into());
}

#[tokio::test]
async fn a_spent_quota_does_not_split_a_small_object_list() {
    let rig = Rig::start().await;
    let mut lists = 0..;
    rig.backend.on_call(move |call| {
        (call.method == OBJECTS && lists.next()? < 3)
            .then_some(BackendFault::Refuse(Code::ResourceExhausted))
    });
    rig.list(&tables(20));
    rig.deliver(Topic::Catalog).await.unwrap();
    assert_eq!(rig.take_received().objects.len(), 1);
}

#[tokio::test]
async fn deep_nesting_is_cut_and_its_type_text_kept() {
    let rig = Rig::start().await;
    let hive = format!("{}int{}", "array<struct<a:".repeat(60), ">>".repeat(60));
    let mut tables = tables(1);
    tables[0].columns = vec![Column::new("c", DataType::from_hive(&hive), None)];
    rig.list(&tables);
    rig.deliver(Topic::Catalog).await.unwrap();

    let got = rig.take_received();
    let column = &got.schemas[0].schemas[0].columns[0];
    assert!(column.is_struct && column.is_repeated && column.ordinal_position == 1);
    let levels: Vec<_> =
        std::iter::successors(column.fields.first(), |field| field.fields.first()).collect();
    assert_eq!(levels.len(), 50);
    let rest = format!("{}integer{}", "array(row(a ".repeat(10), "))".repeat(10));
    assert_eq!(levels[49].native_type, rest);
}
