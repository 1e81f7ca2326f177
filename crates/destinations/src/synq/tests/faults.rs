//! A backend that refuses, stalls or loses replies.

use athena_agent_engine::Error as EngineError;
use athena_agent_model::{LineageSource, Metrics, Time};
use athena_agent_proto::ingest::QueryLog;
use athena_agent_sandbox::BackendFault::{DropReply, Refuse, Stall};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::synq::Error;

fn logs(rig: &Rig) -> Vec<QueryLog> {
    let requests = rig.take_received().query_logs.into_iter();
    requests.flat_map(|request| request.query_logs).collect()
}

fn cause(error: EngineError) -> Error {
    let EngineError::External(error) = error else {
        panic!("not the destination's error: {error}");
    };
    *error.downcast().unwrap()
}

#[tokio::test]
async fn refusals_stalls_and_lost_replies_deliver_each_log_once() {
    let try_timeout = Duration::from_secs(1);
    let rig = Rig::with(Timing {
        try_timeout,
        ..Timing::default()
    })
    .await;
    rig.fail_next([Refuse(Code::Unavailable), Stall, DropReply]);
    assert_eq!(rig.send_queries(3).await.unwrap().records, 3);
    assert_eq!(logs(&rig).len(), 3);
}

#[tokio::test]
async fn an_outage_or_a_spent_quota_is_an_error_and_loses_nothing() {
    for code in [Code::Unavailable, Code::ResourceExhausted] {
        let retry_timeout = Duration::from_millis(200);
        let rig = Rig::with(Timing {
            retry_timeout,
            ..Timing::default()
        })
        .await;
        rig.refuse(code, "SELECT");
        assert!(cause(rig.send_queries(2).await.unwrap_err()).is_transient());
        rig.stop_faults();
        assert_eq!(rig.counts_of(Topic::Queries).await, (2, 0));
    }
}

#[tokio::test]
async fn a_broken_connection_is_kept_as_the_source() {
    let rig = Rig::with(Timing {
        retry_timeout: Duration::ZERO,
        ..Timing::default()
    })
    .await;
    rig.fail_next([DropReply]);
    let error = rig.send_queries(1).await.unwrap_err();
    assert!(error_chain(&error).starts_with("cannot reach 127.0.0.1:"));
    assert!(std::error::Error::source(&error).is_some());
}

#[tokio::test]
async fn a_backend_with_a_lower_limit_gets_smaller_batches() {
    let rig = Rig::start().await;
    rig.backend
        .on_call(|call| (call.encoded.len() > 8000).then_some(Refuse(Code::ResourceExhausted)));
    assert_eq!(rig.send_queries(100).await.unwrap().records, 100);
    assert_eq!(logs(&rig).len(), 100);
}

#[tokio::test]
async fn refused_gzip_falls_back_to_plain() {
    let rig = Rig::start().await;
    rig.backend.refuse_gzip();
    assert_eq!(rig.send_queries(1).await.unwrap().records, 1);
    rig.refuse(Code::Unimplemented, "");
    assert!(cause(rig.send_queries(1).await.unwrap_err()).is_unsupported());
}

#[tokio::test]
async fn a_refused_envelope_fails_the_delivery_and_sends_no_empty_object_list() {
    for code in [Code::InvalidArgument, Code::NotFound] {
        let rig = Rig::start().await;
        let calls = rig.refuse(code, "lake");
        let mut tables = tables(5);
        for table in &mut tables {
            table.columns.clear();
            table.sql = None;
        }
        rig.list(&tables);
        rig.deliver(Topic::Catalog).await.unwrap_err();
        // The whole list, and at most the same again as a batch.
        assert!(
            calls
                .lock()
                .iter()
                .filter(|method| **method == "IngestObjectInformation")
                .count()
                <= 2
        );
        rig.send_queries(1).await.unwrap_err();
        rig.put_lineage(&[fed(LineageSource::Views, "shop.v", 1)]);
        rig.deliver(Topic::ViewLineage).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_backend_that_refuses_everything_costs_few_requests_and_no_record() {
    let rig = Rig::start().await;
    let tables = tables(500);
    rig.list(&tables);
    rig.measure(
        &tables,
        Metrics {
            row_count: Some(1),
            ..Metrics::default()
        },
    );
    rig.add_queries(&queries(500));
    for (topic, marker) in [(Topic::Metrics, "shop"), (Topic::Queries, "primary")] {
        let calls = rig.refuse(Code::InvalidArgument, marker);
        assert_eq!(rig.counts_of(topic).await, (0, 500));
        // The batch, its envelope alone, and a sample of five.
        assert_eq!(calls.lock().len(), 7);
        rig.stop_faults();
        assert_eq!(rig.counts_of(topic).await, (500, 0));
        assert_eq!(rig.counts_of(topic).await, (0, 0));
    }
}

#[tokio::test]
async fn a_spell_of_refusals_of_any_length_sends_no_log_without_its_text() {
    for count in [1, 3, 12] {
        let rig = Rig::start().await;
        for length in 1..12 {
            let mut calls = 0..;
            rig.backend.on_call(move |call| {
                let has_records = String::from_utf8_lossy(&call.encoded).contains("primary");
                (has_records && calls.next()? < length).then_some(Refuse(Code::InvalidArgument))
            });
            rig.send_queries(count).await.unwrap();
            rig.stop_faults();
            rig.deliver(Topic::Queries).await.unwrap();
            let texts: Vec<_> = logs(&rig).into_iter().map(|log| log.sql).collect();
            assert_eq!(texts, vec!["SELECT ?"; count], "after {length} refusals");
        }
    }
}

#[tokio::test]
async fn a_refused_log_goes_without_its_text_only_on_its_last_try() {
    for refused_days in [6, 8] {
        let mut rig = Rig::start().await;
        rig.refuse(Code::InvalidArgument, "poison");
        let mut three = queries(3);
        three[1].sql = "poison".into();
        rig.add_queries(&three);
        assert_eq!(rig.counts_of(Topic::Queries).await, (2, 1));
        rig.take_received();

        rig.clock_offset = TimeDelta::days(refused_days);
        rig.deliver(Topic::Queries).await.unwrap();
        rig.stop_faults();
        rig.deliver(Topic::Queries).await.unwrap();
        let texts: Vec<_> = (logs(&rig).into_iter())
            .map(|log| (log.sql, log.is_truncated))
            .collect();
        let wanted = if refused_days > 7 {
            ("", true)
        } else {
            ("poison", false)
        };
        assert_eq!(texts, [(wanted.0.to_owned(), wanted.1)]);
    }
}

#[tokio::test]
async fn logs_that_hold_newer_ones_back_go_without_their_text_after_a_day() {
    let mut rig = Rig::start().await;
    rig.refuse(Code::InvalidArgument, "poison");
    let mut all = queries(5001);
    all[..5000]
        .iter_mut()
        .for_each(|query| query.sql = "poison".into());
    rig.add_queries(&all[..5000]);
    rig.deliver(Topic::Queries).await.unwrap_err();
    rig.add_queries(&all[5000..]);
    rig.deliver(Topic::Queries).await.unwrap_err();
    assert_eq!(logs(&rig).len(), 0);

    rig.clock_offset = TimeDelta::hours(25);
    rig.deliver(Topic::Queries).await.unwrap();
    let (bare, whole): (Vec<_>, Vec<_>) = logs(&rig).into_iter().partition(|log| log.is_truncated);
    assert!((1..5000).contains(&bare.len()), "{}", bare.len());
    assert_eq!(whole.len(), 1);
}

#[tokio::test]
async fn the_backends_words_about_a_record_are_not_kept() {
    let rig = Rig::start().await;
    rig.refuse(Code::InvalidArgument, "BASE TABLE");
    rig.list(&tables(1));
    let error = error_chain(&rig.deliver(Topic::Catalog).await.unwrap_err());
    assert!(
        error.contains("InvalidArgument") && !error.contains("injected"),
        "{error}"
    );
}

#[tokio::test]
async fn a_clock_that_is_wrong_is_never_refused() {
    let rig = Rig::start().await;
    rig.backend.set_clock_offset(TimeDelta::hours(-3));
    rig.list(&tables(1));
    for listed_at in [Utc::now(), at(0), Time::MAX_UTC] {
        rig.end_listing(|status| status.listed_at = Some(listed_at));
        assert_eq!(rig.counts_of(Topic::Catalog).await, (3, 0));
    }
    rig.put_lineage(&[fed(LineageSource::Views, "shop.v", 1)]);
    assert_eq!(rig.counts_of(Topic::ViewLineage).await, (1, 0));
    assert!(rig.backend.received().violations.is_empty());
}

#[tokio::test]
async fn a_backend_whose_clock_goes_back_fails_one_delivery_only() {
    let rig = Rig::start().await;
    rig.list(&tables(3));
    rig.deliver(Topic::Catalog).await.unwrap();
    rig.backend.set_clock_offset(TimeDelta::hours(-1));
    rig.end_listing(|_| {});
    let error = rig.deliver(Topic::Catalog).await.unwrap_err();
    assert!(error.to_string().contains("state_at"), "{error}");
    assert_eq!(rig.counts_of(Topic::Catalog).await, (9, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Fewer bad records than a sample holds can never pass for a refusal of everything.
    #[test]
    fn invalid_records_are_set_aside_and_each_record_arrives_once(
        count in 1..150_usize,
        bad in prop::collection::vec(any::<prop::sample::Index>(), 0..5),
    ) {
        let mut sent = queries(count);
        for index in bad {
            index.get_mut(&mut sent).id += "-poison";
        }
        let mut ids: Vec<_> = sent.iter().map(|query| query.id.clone()).collect();
        ids.sort();
        let (bad, good): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| id.ends_with("poison"));
        let arrived = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let rig = Rig::start().await;
            rig.add_queries(&sent);
            rig.refuse(Code::InvalidArgument, "poison");
            let mut arrived = Vec::new();
            for _ in 0..2 {
                rig.deliver(Topic::Queries).await.unwrap();
                let mut ids: Vec<_> = logs(&rig).into_iter().map(|log| log.query_id).collect();
                ids.sort();
                arrived.push(ids);
                rig.stop_faults();
            }
            arrived
        });
        prop_assert_eq!(arrived, [good, bad]);
    }
}
