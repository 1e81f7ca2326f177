//! A backend that refuses, stalls or loses replies.

use athena_agent_model::Object;
use athena_agent_sandbox::BackendFault::{DropReply, Refuse, Stall};
use chrono::TimeDelta;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BRIEF: Patience = Patience {
    per_try: Duration::from_secs(30),
    in_all: Duration::from_millis(200),
};

#[tokio::test]
async fn refusals_stalls_and_lost_replies_deliver_each_log_once() {
    let per_try = Duration::from_secs(1);
    let rig = Rig::with(Patience {
        per_try,
        ..Patience::default()
    })
    .await;
    rig.fail_next([Refuse(Code::Unavailable), Stall, DropReply]);
    assert_eq!(rig.send_logs(&logs(3)).await.unwrap().accepted, 3);
    assert_eq!(rig.backend.received().records["IngestQueryLogs"], 3);
}

#[tokio::test]
async fn an_outage_or_a_spent_quota_ends_in_an_error_and_blames_no_record() {
    for code in [Code::Unavailable, Code::ResourceExhausted] {
        let rig = Rig::with(BRIEF).await;
        rig.refuse(code, "SELECT");
        assert!(rig.send_logs(&logs(2)).await.unwrap_err().is_transient());
    }
}

#[tokio::test]
async fn a_backend_with_a_lower_limit_gets_smaller_batches() {
    let rig = Rig::start().await;
    rig.backend
        .on_call(|call| (call.encoded.len() > 4000).then_some(Refuse(Code::ResourceExhausted)));
    let receipt = rig.upload().schemas(&tables(100, column("int"))).await;
    assert_eq!(receipt.unwrap(), Receipt::accepting(100));
    assert_eq!(rig.backend.received().records["IngestSchemas"], 100);
}

#[tokio::test]
async fn refused_gzip_falls_back_to_plain() {
    let rig = Rig::start().await;
    rig.backend.refuse_gzip();
    assert_eq!(rig.send_logs(&logs(1)).await.unwrap().accepted, 1);
    rig.refuse(Code::Unimplemented, "");
    assert!(rig.send_logs(&logs(1)).await.unwrap_err().is_unsupported());
}

#[tokio::test]
async fn a_refused_envelope_fails_the_call_and_sends_no_empty_object_list() {
    for code in [Code::InvalidArgument, Code::NotFound] {
        let rig = Rig::start().await;
        rig.refuse(code, "lake");
        rig.send_logs(&logs(1)).await.unwrap_err();
        rig.send_lineage(Replace::Connection, &[fed("v", 1, "c")])
            .await
            .unwrap_err();
        rig.upload()
            .objects(&tables(5, Object::default()))
            .await
            .unwrap_err();
        assert!(rig.backend.received().order.is_empty());
    }
}

#[tokio::test]
async fn an_envelope_that_is_refused_for_a_while_costs_no_record() {
    for refusals in 0..16_u32 {
        let rig = Rig::start().await;
        // Each bit fails one call. In 0b0101 the record fails twice while its envelope passes twice.
        let mut calls = 0..;
        rig.backend.on_call(move |_| {
            (refusals >> calls.next()? & 1 == 1).then_some(Refuse(Code::InvalidArgument))
        });
        if let Ok(receipt) = rig.upload().definitions(&tables(1, "sql".into())).await {
            assert_eq!(receipt.rejected.len(), usize::from(refusals == 0b0101));
        }
    }
}

#[tokio::test]
async fn logs_that_are_all_refused_are_not_given_up() {
    let rig = Rig::start().await;
    rig.refuse(Code::InvalidArgument, "primary");
    let error = rig.send_logs(&logs(10)).await.unwrap_err();
    assert!(error.to_string().contains("every query log"), "{error}");
}

#[tokio::test]
async fn an_object_stays_in_the_list_without_its_details() {
    let rig = Rig::start().await;
    rig.refuse(Code::InvalidArgument, "poison");
    let mut objects = tables(4, Object::default());
    objects[1].1.comment = Some("poison".into());
    objects[2].1.comment = Some("x".repeat(5 << 20));
    assert_eq!(
        rig.upload().objects(&objects).await.unwrap(),
        Receipt::accepting(4)
    );
    let got = rig.backend.received();
    assert_eq!(got.records["IngestObjectInformation"], 4);
    assert!(got.objects.iter().all(|list| !list.objects.is_empty()));
}

#[tokio::test]
async fn a_log_goes_without_its_text_and_lineage_without_its_columns() {
    let rig = Rig::start().await;
    rig.refuse(Code::InvalidArgument, "poison");
    let mut sent = logs(2);
    sent[1].sql = "poison".into();
    assert_eq!(rig.send_logs(&sent).await.unwrap(), Receipt::accepting(2));
    rig.send_lineage(Replace::Merge, &[fed("old", 1, "c")])
        .await
        .unwrap();
    let views = [fed("v1", 2, "c"), fed("v2", 2, "poison")];
    let receipt = rig.send_lineage(Replace::Connection, &views).await;
    assert_eq!(receipt.unwrap(), Receipt::accepting(2));

    let got = rig.backend.received();
    let logs = got
        .query_logs
        .iter()
        .flat_map(|request| &request.query_logs);
    let texts: Vec<_> = logs.map(|log| (&*log.sql, log.is_truncated)).collect();
    assert_eq!(texts, [("SELECT ?", false), ("", true)]);
    let edges = got.held["lake"]
        .lineage
        .values()
        .flat_map(BTreeMap::values)
        .flatten();
    let columns: Vec<_> = edges.map(|edge| edge.column_edges.len()).collect();
    assert_eq!(columns, [1, 1, 0, 0]);
}

#[tokio::test]
async fn a_clock_that_is_wrong_is_never_refused() {
    let rig = Rig::start().await;
    rig.backend.set_clock_offset(TimeDelta::hours(-3));
    for started in [Utc::now(), at(0), Time::MAX_UTC] {
        let upload = rig.uplink.upload(&origin(), started);
        upload.objects(&[]).await.unwrap();
    }
    rig.send_lineage(Replace::Connection, &[]).await.unwrap();
    assert!(rig.backend.received().violations.is_empty());
}

#[tokio::test]
async fn a_backend_whose_clock_goes_back_fails_one_upload_only() {
    let rig = Rig::start().await;
    let records = tables(3, column("int"));
    rig.upload().schemas(&records).await.unwrap();
    rig.backend.set_clock_offset(TimeDelta::hours(-1));
    let error = rig.upload().schemas(&records).await.unwrap_err();
    assert!(error.to_string().contains("state_at"), "{error}");
    assert_eq!(rig.upload().schemas(&records).await.unwrap().accepted, 3);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn invalid_records_are_named_and_the_others_arrive_once(
        is_bad in prop::collection::vec(prop::bool::weighted(0.05), 1..150),
    ) {
        let mut sent = logs(is_bad.len());
        for (log, _) in sent.iter_mut().zip(&is_bad).filter(|(_, is_bad)| **is_bad) {
            log.id += "-poison";
        }
        let ids = sent.iter().map(|log| &*log.id);
        let (bad, good): (Vec<_>, Vec<_>) = ids.partition(|id| id.ends_with("poison"));
        let (receipt, got) = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let rig = Rig::start().await;
            rig.refuse(Code::InvalidArgument, "poison");
            (rig.send_logs(&sent).await.unwrap(), rig.backend.received().clone())
        });
        let arrived = got.query_logs.iter().flat_map(|request| &request.query_logs);
        prop_assert_eq!(receipt.accepted, good.len());
        prop_assert_eq!(arrived.map(|log| &*log.query_id).collect::<Vec<_>>(), good);
        prop_assert_eq!(rejected(&receipt), bad);
        // The backend's own words could quote the record.
        prop_assert!(receipt.rejected.iter().all(|record| !record.reason.contains("injected")));
    }
}

#[tokio::test]
async fn a_spent_quota_does_not_split_a_small_object_list() {
    let rig = Rig::start().await;
    rig.fail_next([Refuse(Code::ResourceExhausted); 3]);
    let objects = tables(20, athena_agent_model::Object::default());
    rig.upload().objects(&objects).await.unwrap();
    assert_eq!(rig.backend.received().objects.len(), 1);
}
