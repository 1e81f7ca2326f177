//! Which tasks have run and which replies are queued, in bounded memory. No I/O.

use std::collections::{HashSet, VecDeque};

use prost::Message;

use crate::synq::wire::task::Reply;

/// How many finished tasks are recognised when they are delivered again.
const REMEMBERED_TASKS: usize = 10_000;
const MAX_QUEUED_BYTES: usize = 32 << 20;
const MAX_SENT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct ReplyTracker {
    /// The ids of running and of remembered tasks.
    known: HashSet<String>,
    /// The remembered ones, oldest first.
    finished: VecDeque<String>,
    queued: Replies<MAX_QUEUED_BYTES>,
    /// The latest replies on this stream.
    sent: Replies<MAX_SENT_BYTES>,
    /// The latest on earlier streams. Nothing acknowledges a reply, so they may have been lost.
    unconfirmed: Replies<MAX_SENT_BYTES>,
}

impl ReplyTracker {
    /// Whether the task was delivered before. If its reply may have been lost, that is queued again.
    pub fn record_delivery(&mut self, task_id: &str) -> bool {
        let is_known = self.known.contains(task_id);
        if is_known && let Some(reply) = self.unconfirmed.take(task_id) {
            self.enqueue(reply);
        }
        is_known
    }

    pub fn start(&mut self, task_id: String) {
        self.known.insert(task_id);
    }

    pub fn finish(&mut self, task_id: String) {
        self.finished.push_back(task_id);
        if self.finished.len() > REMEMBERED_TASKS
            && let Some(oldest) = self.finished.pop_front()
        {
            self.known.remove(&oldest);
        }
    }

    pub fn enqueue(&mut self, reply: Reply) {
        let dropped = self.queued.push(reply);
        if dropped > 0 {
            tracing::warn!(dropped, "too many task replies are waiting for the stream");
        }
    }

    pub fn has_queued_replies(&self) -> bool {
        !self.queued.queue.is_empty()
    }

    /// The oldest reply that is queued, which now counts as sent.
    pub fn next_reply(&mut self) -> Option<Reply> {
        let reply = self.queued.pop()?;
        if size_in_memory(&reply) <= MAX_SENT_BYTES {
            self.sent.push(reply.clone());
        }
        Some(reply)
    }

    pub fn stream_ended(&mut self) {
        while let Some(reply) = self.sent.pop() {
            self.unconfirmed.push(reply);
        }
    }
}

/// A queue that drops its oldest replies to stay within `LIMIT` bytes.
#[derive(Default)]
struct Replies<const LIMIT: usize> {
    queue: VecDeque<Reply>,
    bytes: usize,
}

impl<const LIMIT: usize> Replies<LIMIT> {
    /// Returns how many older replies were dropped.
    fn push(&mut self, reply: Reply) -> usize {
        self.bytes += size_in_memory(&reply);
        self.queue.push_back(reply);
        let mut dropped = 0;
        while self.bytes > LIMIT && self.pop().is_some() {
            dropped += 1;
        }
        dropped
    }

    fn pop(&mut self) -> Option<Reply> {
        self.remove(0)
    }

    fn take(&mut self, task_id: &str) -> Option<Reply> {
        self.remove(
            self.queue
                .iter()
                .position(|reply| reply.task_id == task_id)?,
        )
    }

    fn remove(&mut self, index: usize) -> Option<Reply> {
        let reply = self.queue.remove(index)?;
        self.bytes -= size_in_memory(&reply);
        Some(reply)
    }
}

fn size_in_memory(reply: &Reply) -> usize {
    size_of::<Reply>() + reply.encoded_len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn finished_tasks_are_forgotten_in_time_and_running_ones_never() {
        let mut tracker = ReplyTracker::default();
        tracker.start("running".into());
        for id in 0..=REMEMBERED_TASKS {
            tracker.start(id.to_string());
            tracker.finish(id.to_string());
        }
        assert!(
            tracker.record_delivery("running")
                && tracker.record_delivery("1")
                && !tracker.record_delivery("0")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_queue_keeps_the_latest_replies_that_fit(sizes in prop::collection::vec(1..3000_usize, 1..30)) {
            let reply = |&size| Reply { task_id: "x".repeat(size), ..Reply::default() };
            let all: Vec<_> = sizes.iter().map(reply).collect();
            let mut replies = Replies::<8000>::default();
            let dropped: usize = all.iter().map(|reply| replies.push(reply.clone())).sum();
            let fits = |from: usize| all[from..].iter().map(size_in_memory).sum::<usize>() <= 8000;
            prop_assert!(fits(dropped) && (dropped == 0 || !fits(dropped - 1)));
            prop_assert_eq!(&Vec::from_iter(std::iter::from_fn(|| replies.pop())), &all[dropped..]);
            prop_assert_eq!(replies.bytes, 0);
        }
    }
}
