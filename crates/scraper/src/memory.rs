//! One budget for the large buffers of the whole process.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const DEFAULT_BYTES: u32 = 96 << 20;

/// Bytes that readers reserve before they allocate. Clones share one budget, 96 MiB by default.
///
/// Requests are served in order, so small ones cannot starve a large one. For the same reason, never
/// wait for a reservation while holding another: drop the first, and reserve the sum.
#[derive(Debug, Clone)]
pub struct MemoryBudget {
    free: Arc<Semaphore>,
    total: u32,
}

/// A part of a [`MemoryBudget`], which goes back when this is dropped.
#[derive(Debug)]
#[must_use = "the memory is reserved only while this lives"]
pub struct Reservation {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(DEFAULT_BYTES)
    }
}

impl MemoryBudget {
    /// A budget of this many bytes.
    pub fn new(total: u32) -> Self {
        Self {
            free: Arc::new(Semaphore::new(total as usize)),
            total,
        }
    }

    /// Waits until `bytes` are free. A request for more than the whole budget gets the whole budget.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.total);
        // This fails only if the semaphore is closed, which it never is.
        Reservation {
            _permit: self.free.clone().acquire_many_owned(bytes).await.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_request_for_more_than_the_whole_is_served_in_its_turn() {
        let budget = MemoryBudget::new(100);
        let first = budget.reserve(10).now_or_never().unwrap();
        let mut large = pin!(budget.reserve(u64::MAX));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(budget.reserve(1).now_or_never().is_none());
        drop(first);
        let large = large.now_or_never().unwrap();
        assert!(budget.reserve(1).now_or_never().is_none());
        drop(large);
        assert!(budget.reserve(100).now_or_never().is_some());
    }
}
