//! Merging, withdrawing and mending lineage.

use std::collections::BTreeMap;

use athena_agent_model::ColumnFlow;
use athena_agent_model::LineageSource::{History, Views};
use athena_agent_proto::ingest::{LineageObjectDomain, LineageSource, lineage_scope::Scope};
use athena_agent_sandbox::dotted;
use athena_agent_store::{LineageRecord, OpenFiles, Store};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Each request as `SOURCE SCOPE: DOWNSTREAM…`.
fn requests(rig: &Rig) -> Vec<String> {
    let describe = |request: &athena_agent_proto::ingest::IngestLineageRequest| {
        let scope = match request.scope.clone().and_then(|scope| scope.scope) {
            None => "merge".to_owned(),
            Some(Scope::Schemas(scope)) => scope.schemas.join(","),
            Some(_) => "connection".to_owned(),
        };
        let ends = request.edges.iter().flat_map(|edge| &edge.downstream);
        let mut names: Vec<_> = ends
            .map(|node| node.fqn.clone().unwrap().object_name)
            .collect();
        names.dedup();
        format!("{:?} {scope}: {}", request.source(), names.join(" "))
    };
    rig.take_received().lineage.iter().map(describe).collect()
}

/// The number of edges that the backend holds into each view, by `DATABASE.TABLE`.
fn held(rig: &Rig) -> BTreeMap<String, usize> {
    let got = rig.backend.received();
    let views = got
        .held
        .get("lake")
        .and_then(|held| held.lineage.get(&LineageSource::ViewDefinition));
    let edges = views.into_iter().flatten();
    edges
        .map(|(name, edges)| (name.replace("AwsDataCatalog.", ""), edges.len()))
        .collect()
}

/// Views whose one column comes from a column named `poison`.
fn views_with_a_bad_column(count: u64) -> Vec<LineageRecord> {
    let view = |number| {
        let mut record = fed(Views, &format!("shop.v{number}"), 1);
        let flow = ColumnFlow {
            upstream: "poison".into(),
            downstream: "c".into(),
        };
        record.lineage.upstreams[0].columns = [flow].into();
        record
    };
    (0..count).map(view).collect()
}

#[tokio::test]
async fn only_what_changed_is_merged() {
    let rig = Rig::start().await;
    rig.put_lineage(&[]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    rig.put_lineage(&[fed(Views, "shop.a", 1), fed(Views, "shop.b", 1)]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    let edge = rig.backend.received().lineage[0].edges[0].clone();
    let ends = [edge.upstream, edge.downstream].map(Option::unwrap);
    assert_eq!(dotted(&ends[0].fqn), "AwsDataCatalog.shop.t0");
    assert_eq!(
        ends.map(|node| node.domain()),
        [LineageObjectDomain::Table, LineageObjectDomain::View]
    );

    rig.put_lineage(&[fed(Views, "shop.a", 1), fed(Views, "shop.b", 2)]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    rig.deliver(Topic::ViewLineage).await.unwrap();
    assert_eq!(
        requests(&rig),
        ["ViewDefinition merge: a b", "ViewDefinition merge: b"]
    );
}

#[tokio::test]
async fn a_withdrawal_replaces_its_database_and_sends_both_sources_there_again() {
    let rig = Rig::start().await;
    let views = ["crm.a", "shop.gone", "shop.kept", "shop2.z"].map(|name| fed(Views, name, 1));
    rig.put_lineage(&views);
    rig.put_lineage(&[
        fed(History, "shop.written", 1),
        fed(History, "web.other", 1),
    ]);
    rig.deliver(Topic::WriteLineage).await.unwrap();
    rig.deliver(Topic::ViewLineage).await.unwrap();
    rig.take_received();

    rig.put_lineage(&[fed(Views, "shop.gone", 0), fed(Views, "crm.a", 0)]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    rig.deliver(Topic::ViewLineage).await.unwrap();
    assert_eq!(
        requests(&rig),
        [
            "ViewDefinition AwsDataCatalog.crm: ",
            "ViewDefinition AwsDataCatalog.shop: kept",
            "QueryHistory merge: written",
        ]
    );
}

#[tokio::test]
async fn edges_of_the_other_source_that_a_replacement_could_not_send_follow_later() {
    let rig = Rig::start().await;
    rig.put_lineage(&[fed(Views, "shop.gone", 1), fed(History, "shop.poison", 1)]);
    rig.deliver(Topic::WriteLineage).await.unwrap();
    rig.deliver(Topic::ViewLineage).await.unwrap();

    rig.refuse(Code::InvalidArgument, "poison");
    rig.put_lineage(&[fed(Views, "shop.gone", 0)]);
    assert_eq!(rig.counts_of(Topic::ViewLineage).await, (0, 1));
    rig.stop_faults();
    rig.take_received();
    for wanted in [&["QueryHistory merge: poison"][..], &[]] {
        rig.deliver(Topic::WriteLineage).await.unwrap();
        assert_eq!(requests(&rig), wanted);
    }
}

#[tokio::test]
async fn a_replacement_sends_no_edges_that_a_lost_store_would_leave_behind() {
    let mut rig = Rig::start().await;
    for upstreams in [1, 0] {
        rig.put_lineage(&[
            fed(Views, "shop.gone", 1),
            fed(History, "shop.written", upstreams),
        ]);
        rig.deliver(Topic::WriteLineage).await.unwrap();
    }
    rig.store = new_store();
    rig.put_lineage(&[]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    assert!(held(&rig).is_empty());
}

#[tokio::test]
async fn withdrawals_in_more_than_20_databases_replace_the_connection() {
    for (databases, replacements) in [(20, 20), (21, 1)] {
        let rig = Rig::start().await;
        for upstreams in [1, 0] {
            rig.take_received();
            let view = |index| fed(Views, &format!("d{index}.v"), upstreams);
            rig.put_lineage(&Vec::from_iter((0..databases).map(view)));
            rig.deliver(Topic::ViewLineage).await.unwrap();
        }
        assert_eq!(requests(&rig).len(), replacements);
        assert!(held(&rig).is_empty());
    }
}

#[tokio::test]
async fn a_lost_store_replaces_the_connection_once_over_several_pages() {
    let mut rig = Rig::start().await;
    rig.put_lineage(&[fed(Views, "old.v", 1)]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    rig.take_received();
    rig.store = new_store();
    let view = |index| fed(Views, &format!("shop.v{index}"), 3);
    rig.put_lineage(&Vec::from_iter((0..1100).map(view)));
    assert_eq!(rig.counts_of(Topic::ViewLineage).await, (1100, 0));
    assert_eq!(rig.counts_of(Topic::ViewLineage).await, (0, 0));
    assert!(requests(&rig)[0].starts_with("ViewDefinition connection: v0 "));
    assert_eq!(Vec::from_iter(held(&rig).into_values()), [3; 1100]);
}

#[tokio::test]
async fn a_replacement_that_broke_off_is_mended_even_if_its_withdrawal_is_undone() {
    let rig = Rig::start().await;
    rig.put_lineage(&[fed(Views, "shop.a", 1), fed(History, "shop.written", 1)]);
    rig.deliver(Topic::WriteLineage).await.unwrap();
    rig.deliver(Topic::ViewLineage).await.unwrap();
    rig.put_lineage(&[fed(Views, "shop.a", 0)]);
    rig.refuse(Code::PermissionDenied, "written");
    rig.deliver(Topic::ViewLineage).await.unwrap_err();
    rig.stop_faults();
    rig.take_received();

    rig.put_lineage(&[fed(Views, "shop.a", 2)]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    assert_eq!(
        requests(&rig),
        [
            "ViewDefinition connection: a",
            "QueryHistory merge: written"
        ]
    );
}

#[tokio::test]
async fn refused_edges_go_without_their_columns_and_whole_in_a_later_cycle() {
    let rig = Rig::start().await;
    rig.put_lineage(&[fed(Views, "shop.gone", 1)]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    rig.refuse(Code::InvalidArgument, "poison");
    rig.put_lineage(&[
        fed(Views, "shop.gone", 0),
        fed(Views, "shop.a", 1),
        views_with_a_bad_column(1).remove(0),
        fed(Views, "shop.poison", 1),
    ]);
    assert_eq!(rig.counts_of(Topic::ViewLineage).await, (2, 2));
    let got = rig.take_received();
    let edges = got.held["lake"].lineage[&LineageSource::ViewDefinition]
        .values()
        .flatten();
    assert_eq!(
        Vec::from_iter(edges.map(|edge| edge.column_edges.len())),
        [1, 0]
    );

    rig.stop_faults();
    rig.deliver(Topic::ViewLineage).await.unwrap();
    assert_eq!(requests(&rig), ["ViewDefinition merge: poison v0"]);
}

#[tokio::test]
async fn a_backup_from_before_the_first_edge_withdraws_those_that_came_since() {
    let mut rig = Rig::start().await;
    rig.put_lineage(&[]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    let backup = rig.checkpoints.read(Clone::clone).await.unwrap();
    rig.put_lineage(&[fed(Views, "shop.a", 1)]);
    rig.deliver(Topic::ViewLineage).await.unwrap();

    rig.checkpoints
        .update(|checkpoint| checkpoint.clone_from(&backup))
        .await
        .unwrap();
    rig.store = Store::temporary(&OpenFiles::default()).unwrap();
    rig.put_lineage(&[]);
    rig.deliver(Topic::ViewLineage).await.unwrap();
    assert_eq!(held(&rig), [].into());
}

#[tokio::test]
async fn edges_go_without_their_columns_even_if_none_is_taken_whole() {
    for count in [1, 20] {
        let rig = Rig::start().await;
        rig.refuse(Code::InvalidArgument, "poison");
        rig.put_lineage(&views_with_a_bad_column(count));
        assert_eq!(rig.counts_of(Topic::ViewLineage).await, (count, count));
        assert_eq!(held(&rig).len() as u64, count);
    }
}

#[tokio::test]
async fn a_table_that_is_always_refused_takes_no_other_with_it_when_it_is_given_up() {
    for is_replacement in [false, true] {
        let mut rig = Rig::start().await;
        rig.refuse(Code::InvalidArgument, "poison");
        let mut records = views_with_a_bad_column(20);
        records.push(fed(Views, "shop.poison", 1));
        rig.put_lineage(&records);
        rig.deliver(Topic::ViewLineage).await.unwrap();

        rig.clock_offset = TimeDelta::days(8);
        if is_replacement {
            rig.put_lineage(&[fed(Views, "shop.poison", 0), fed(Views, "shop.poison2", 1)]);
        }
        rig.deliver(Topic::ViewLineage).await.unwrap();
        assert_eq!(held(&rig).len(), 20, "{is_replacement}");
    }
}

#[derive(Debug, Clone)]
enum Step {
    /// Gives a view this many upstreams.
    Put(String, usize),
    /// Delivers, and fails after this many requests.
    Deliver(usize),
    LoseStore,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..2, 0..2, 0..3_usize).prop_map(|(database, view, upstreams)| Step::Put(format!("d{database}.v{view}"), upstreams)),
        4 => (0..3_usize).prop_map(Step::Deliver),
        1 => Just(Step::LoseStore),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn after_any_failures_one_delivery_makes_the_backend_equal_the_store(steps in prop::collection::vec(step(), 5..30)) {
        let mut expected = BTreeMap::new();
        let got = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut rig = Rig::with(Timing { retry_timeout: Duration::ZERO, ..Timing::default() }).await;
            for step in steps {
                match step {
                    Step::Put(name, upstreams) => {
                        rig.put_lineage(&[fed(Views, &name, upstreams)]);
                        expected.insert(name, upstreams);
                    }
                    Step::Deliver(requests) => {
                        let mut calls = 0..;
                        rig.backend.on_call(move |_| (calls.next()? >= requests).then_some(BackendFault::DropReply));
                        _ = rig.deliver(Topic::ViewLineage).await;
                        // The old connection may be closing still.
                        let timing = rig.synq.transport.timing;
                        rig.synq = Synq::with(settings(&rig.backend), &no_proxy(), timing).unwrap();
                    }
                    Step::LoseStore => {
                        rig.store = new_store();
                        expected.clear();
                    }
                }
            }
            rig.stop_faults();
            rig.put_lineage(&[]);
            rig.deliver(Topic::ViewLineage).await.unwrap();
            held(&rig)
        });
        expected.retain(|_, upstreams| *upstreams > 0);
        prop_assert_eq!(got, expected);
    }
}
