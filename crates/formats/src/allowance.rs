//! Bounds the memory of one read, and lets its caller cancel it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::error::Fault;

/// The memory that one read may use. Clones share it.
///
/// A reader claims each large buffer before it allocates it, and ends with
/// [`Error::NeedsMemory`](crate::Error::NeedsMemory) if the claim does not fit. It never waits for
/// more, so readers that share a budget cannot deadlock.
#[derive(Debug, Clone)]
pub struct Allowance(Arc<Usage>);

#[derive(Debug)]
struct Usage {
    allowed: usize,
    claimed: AtomicUsize,
    is_cancelled: AtomicBool,
}

impl Allowance {
    /// The allowance that a table within the readers' limits is expected to fit.
    pub const MAX_BYTES: usize = 80 << 20;

    /// An allowance of this many bytes.
    pub fn new(allowed: usize) -> Self {
        Self(Arc::new(Usage {
            allowed,
            claimed: AtomicUsize::new(0),
            is_cancelled: AtomicBool::new(false),
        }))
    }

    /// Makes the read fail at its next record.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), Fault> {
        if self.0.is_cancelled.load(Relaxed) {
            return Err(Fault::Cancelled);
        }
        Ok(())
    }

    /// Ends the read early if it will probably need `bytes` more, and could be given them.
    pub(crate) fn foresee(&self, bytes: usize) -> Result<(), Fault> {
        if self.0.allowed >= Self::MAX_BYTES {
            return Ok(());
        }
        self.claim(bytes).map(drop)
    }

    pub(crate) fn claim(&self, bytes: usize) -> Result<Claim, Fault> {
        let mut claim = self.empty_claim();
        claim.resize(bytes)?;
        Ok(claim)
    }

    pub(crate) fn empty_claim(&self) -> Claim {
        Claim {
            allowance: self.clone(),
            bytes: 0,
        }
    }
}

impl Default for Allowance {
    fn default() -> Self {
        Self::new(Self::MAX_BYTES)
    }
}

/// A part of an [`Allowance`], which is free again when this is dropped.
#[derive(Debug)]
pub struct Claim {
    allowance: Allowance,
    bytes: usize,
}

impl Claim {
    pub fn resize(&mut self, bytes: usize) -> Result<(), Fault> {
        self.allowance.check_cancelled()?;
        let usage = &self.allowance.0;
        // One thread does the whole read, so nothing changes between the load and the store.
        let needed = (usage.claimed.load(Relaxed) - self.bytes).saturating_add(bytes);
        if needed > usage.allowed {
            let allowed = usage.allowed;
            return Err(Fault::NeedsMemory { allowed, needed });
        }
        usage.claimed.store(needed, Relaxed);
        self.bytes = bytes;
        Ok(())
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        self.resize(self.bytes.saturating_add(bytes))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.allowance.0.claimed.fetch_sub(self.bytes, Relaxed);
    }
}
