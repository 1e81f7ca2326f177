//! A bound on calls in flight that halves under throttling and grows back by one.

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// The quotas are shared with the customer's own jobs, so the agent gives way first.
pub(super) struct AdaptiveLimit {
    slots: Semaphore,
    maximum: usize,
    state: Mutex<State>,
}

struct State {
    target: usize,
    /// Slots that exist, free or taken. Above `target`, they are retired as they come back.
    issued: usize,
    successes: usize,
    /// Rises with each cut, so that one burst of throttles cuts once.
    generation: u64,
}

pub(super) struct Slot<'a> {
    limit: &'a AdaptiveLimit,
    generation: u64,
}

impl AdaptiveLimit {
    pub fn new(maximum: usize) -> Self {
        let maximum = maximum.max(1);
        let state = State {
            target: maximum,
            issued: maximum,
            successes: 0,
            generation: 0,
        };
        Self {
            slots: Semaphore::new(maximum),
            maximum,
            state: Mutex::new(state),
        }
    }

    pub async fn acquire(&self) -> Slot<'_> {
        // The semaphore is never closed. `Slot` gives the permit back, or retires it.
        if let Ok(permit) = self.slots.acquire().await {
            permit.forget();
        }
        Slot {
            limit: self,
            generation: self.state.lock().generation,
        }
    }
}

impl Slot<'_> {
    pub fn throttled(self) {
        let mut state = self.limit.state.lock();
        if state.generation == self.generation {
            state.generation += 1;
            state.successes = 0;
            state.target = (state.target / 2).max(1);
            state.issued -= self.limit.slots.forget_permits(state.issued - state.target);
        }
    }

    pub fn succeeded(self) {
        let mut state = self.limit.state.lock();
        state.successes += 1;
        if state.successes >= state.target && state.target < self.limit.maximum {
            state.successes = 0;
            state.target += 1;
            if state.issued < state.target {
                state.issued += 1;
                self.limit.slots.add_permits(1);
            }
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.limit.state.lock();
        if state.issued > state.target {
            state.issued -= 1;
        } else {
            self.limit.slots.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    fn take_all(limit: &AdaptiveLimit) -> Vec<Slot<'_>> {
        std::iter::from_fn(|| limit.acquire().now_or_never()).collect()
    }

    #[test]
    fn a_burst_of_throttles_halves_it_once_and_successes_restore_it() {
        let limit = AdaptiveLimit::new(16);
        take_all(&limit).into_iter().for_each(Slot::throttled);
        assert_eq!(take_all(&limit).len(), 8);
        for _ in 0..10 {
            take_all(&limit).into_iter().for_each(Slot::throttled);
        }
        assert_eq!(take_all(&limit).len(), 1);
        for _ in 0..30 {
            take_all(&limit).into_iter().for_each(Slot::succeeded);
        }
        assert_eq!(take_all(&limit).len(), 16);
    }
}
