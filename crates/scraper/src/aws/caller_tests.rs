//! Retries and isolation, against scripted replies on a paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::error::ErrorMetadata;
use futures::future::join_all;
use futures::stream::{self, FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep, timeout};

use super::network::CALLS_IN_FLIGHT;
use super::{Caller, Operation};
use crate::{Error, ErrorKind, S3Url, Shared};

const CONCURRENCY: usize = 16;
const ROUND_TRIP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Reply {
    Success,
    Throttle,
    Fault,
    /// No answer until the request's timeout.
    Silence,
}

async fn answer(reply: Reply) -> Result<(), SdkError<ErrorMetadata, HttpResponse>> {
    sleep(ROUND_TRIP).await;
    let status = match reply {
        Reply::Success => return Ok(()),
        Reply::Throttle => 503,
        Reply::Fault => 500,
        Reply::Silence => {
            sleep(seconds(30)).await;
            return Err(SdkError::timeout_error("timed out"));
        }
    };
    let raw = HttpResponse::new(status.try_into().unwrap(), SdkBody::empty());
    Err(SdkError::service_error(
        ErrorMetadata::builder().build(),
        raw,
    ))
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn caller() -> Caller {
    Caller::new(CONCURRENCY, &Shared::default())
}

async fn list(caller: &Caller, path: &str, reply: Reply) -> Result<(), Error> {
    let url = S3Url::parse(&format!("s3://{path}")).unwrap();
    caller
        .call_bucket(Operation::ListObjectsV2, &url, || answer(reply))
        .await
}

async fn glue(caller: &Caller, reply: impl Fn() -> Reply) -> Result<(), Error> {
    caller
        .call(Operation::GetPartitions, &"a table", || answer(reply()))
        .await
}

/// Lists as a cycle does. Gives how many tables succeeded, when the last of those did, and when all ended.
async fn cycle(caller: &Caller, tables: Vec<(String, Reply)>) -> (usize, Duration, Duration) {
    let began = Instant::now();
    let measure = async |(path, reply): (String, Reply)| match list(caller, &path, reply).await {
        Ok(()) => Some(began.elapsed()),
        Err(error) => {
            assert!(error.kind().is_transient(), "{error}");
            None
        }
    };
    let outcomes = stream::iter(tables)
        .map(measure)
        .buffer_unordered(CONCURRENCY);
    let times: Vec<_> = outcomes.filter_map(async |time| time).collect().await;
    (
        times.len(),
        times.last().copied().unwrap_or_default(),
        began.elapsed(),
    )
}

fn tables(folder: &str, count: usize, reply: Reply) -> Vec<(String, Reply)> {
    (0..count)
        .map(|table| (format!("{folder}/t{table}/"), reply))
        .collect()
}

fn healthy() -> Vec<(String, Reply)> {
    tables("lake/shop", 200, Reply::Success)
}

#[tokio::test(start_paused = true)]
async fn one_throttled_table_hardly_slows_the_others_in_its_own_bucket_or_another() {
    let (_, alone, _) = cycle(&caller(), healthy()).await;
    for (folder, slowdown) in [("bad/shop", 1.1), ("lake/hot", 1.6)] {
        let all = [tables(folder, 1, Reply::Throttle), healthy()].concat();
        let (succeeded, last_success, ended) = cycle(&caller(), all).await;
        assert_eq!(succeeded, 200);
        assert!(
            last_success <= alone.mul_f64(slowdown),
            "{last_success:?} against {alone:?}"
        );
        assert!(ended < seconds(14), "{ended:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_bucket_is_soon_left_alone_however_many_tables_it_has() {
    for (reply, limit) in [
        (Reply::Fault, 14),
        (Reply::Throttle, 14),
        (Reply::Silence, 32),
    ] {
        let shared = Shared::default();
        let all = [tables("bad/archive", 5000, reply), healthy()].concat();
        let (succeeded, _, ended) = cycle(&Caller::new(CONCURRENCY, &shared), all).await;
        assert_eq!(succeeded, 200);
        assert!(ended < seconds(limit), "{ended:?}");
        assert!(shared.meter.calls()[&Operation::ListObjectsV2] < 400);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_folder_leaves_its_bucket_open_and_is_probed_later() {
    let caller = caller();
    list(&caller, "lake/shop/hot/", Reply::Throttle)
        .await
        .unwrap_err();
    let paused = list(&caller, "lake/shop/hot/day=1/", Reply::Success)
        .await
        .unwrap_err();
    assert_eq!(
        (paused.kind(), paused.object()),
        (ErrorKind::Throttled, "s3://lake")
    );
    list(&caller, "lake/shop/other/", Reply::Success)
        .await
        .unwrap();

    sleep(seconds(5)).await;
    let probed = Instant::now();
    list(&caller, "lake/shop/hot/", Reply::Throttle)
        .await
        .unwrap_err();
    assert_eq!(probed.elapsed(), ROUND_TRIP);

    sleep(seconds(5)).await;
    assert_eq!(
        cycle(&caller, tables("lake/shop/hot", 50, Reply::Success))
            .await
            .0,
        50
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_long_ago_does_not_make_one_fault_pause_the_bucket() {
    let caller = caller();
    cycle(&caller, tables("lake/shop", 20, Reply::Fault)).await;
    sleep(seconds(600)).await;
    let attempts = AtomicUsize::new(0);
    let fail_once = || match attempts.fetch_add(1, Ordering::Relaxed) {
        0 => answer(Reply::Fault),
        _ => answer(Reply::Success),
    };
    let url = S3Url::parse("s3://lake/shop/t0/").unwrap();
    caller
        .call_bucket(Operation::ListObjectsV2, &url, fail_once)
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_throttled_glue_object_is_given_up_while_others_succeed() {
    let caller = caller();
    let others = stream::iter(0..200).for_each_concurrent(15, async |_| {
        glue(&caller, || Reply::Success).await.unwrap();
    });
    let throttled = timeout(seconds(14), glue(&caller, || Reply::Throttle));
    let (throttled, others) = tokio::join!(throttled, timeout(seconds(1), others));
    assert_eq!(throttled.unwrap().unwrap_err().kind(), ErrorKind::Throttled);
    others.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_throttled_object_beside_few_calls_is_given_up_later_and_one_beside_none_never() {
    let caller = caller();
    let throttled = || timeout(seconds(600), glue(&caller, || Reply::Throttle));
    let began = Instant::now();
    let (beside_one, _) = tokio::join!(throttled(), glue(&caller, || Reply::Success));
    assert_eq!(
        beside_one.unwrap().unwrap_err().kind(),
        ErrorKind::Throttled
    );
    assert!((seconds(60)..seconds(81)).contains(&began.elapsed()));

    glue(&caller, || Reply::Success).await.unwrap();
    assert!(throttled().await.is_err(), "it was given up");
}

#[tokio::test(start_paused = true)]
async fn the_throttling_of_a_whole_account_is_waited_out() {
    for seed in 0..20 {
        let caller = caller();
        let random = parking_lot::Mutex::new(fastrand::Rng::with_seed(seed));
        let share = [1.0, 0.9, 0.5, 0.2][seed as usize % 4];
        let start = Instant::now() + Duration::from_millis(seed * 30);
        let episode = start..start + seconds(300);
        let reply = || match episode.contains(&Instant::now()) && random.lock().f64() < share {
            true => Reply::Throttle,
            false => Reply::Success,
        };
        let call = async |_| glue(&caller, reply).await.unwrap();
        stream::iter(0..300)
            .for_each_concurrent(CONCURRENCY, call)
            .await;
    }
}

/// The most calls that were in flight at once when each caller listed 50 buckets.
async fn peak_in_flight(callers: &[Caller]) -> usize {
    let in_flight = Arc::new(AtomicUsize::new(0));
    let peak = Arc::new(AtomicUsize::new(0));
    let send = || {
        let in_flight = in_flight.clone();
        let peak = peak.clone();
        async move {
            peak.fetch_max(
                in_flight.fetch_add(1, Ordering::Relaxed) + 1,
                Ordering::Relaxed,
            );
            let reply = answer(Reply::Success).await;
            in_flight.fetch_sub(1, Ordering::Relaxed);
            reply
        }
    };
    let calls = itertools::iproduct!(callers, 0..50).map(async |(caller, bucket)| {
        let url = S3Url::parse(&format!("s3://b{bucket}/")).unwrap();
        caller
            .call_bucket(Operation::ListObjectsV2, &url, send)
            .await
            .unwrap();
    });
    join_all(calls).await;
    peak.load(Ordering::Relaxed)
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_are_bounded_for_a_connection_and_for_the_process() {
    let shared = Shared::default();
    let callers: Vec<_> = (0..40).map(|_| Caller::new(CONCURRENCY, &shared)).collect();
    assert_eq!(peak_in_flight(&callers[..1]).await, CONCURRENCY);
    assert_eq!(peak_in_flight(&callers).await, CALLS_IN_FLIGHT);
}

#[tokio::test(start_paused = true)]
async fn calls_that_nobody_polls_keep_no_slots() {
    let caller = caller();
    let mut stalled: FuturesUnordered<_> =
        (0..100).map(|_| glue(&caller, || Reply::Success)).collect();
    stalled.next().await.unwrap().unwrap();
    timeout(seconds(1), glue(&caller, || Reply::Success))
        .await
        .unwrap()
        .unwrap();
}
