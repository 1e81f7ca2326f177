//! Tells when a cron line comes due.

use std::collections::HashMap;

use anyhow::Result;
use tokio::sync::{Mutex, watch};
use tokio_cron_scheduler::{Job, JobScheduler};
use uuid::Uuid;

/// One scheduler for the life of the process, since one that is shut down never frees its jobs.
/// Each line is one job, however many cycles follow it.
#[derive(Default)]
pub(super) struct CronTicks(Mutex<Jobs>);

#[derive(Default)]
struct Jobs {
    /// Started for the first line only, as it wakes twice a second.
    scheduler: Option<JobScheduler>,
    by_line: HashMap<String, (Uuid, watch::Sender<()>)>,
}

impl CronTicks {
    /// The receiver sees a change at each time that `line` names.
    pub async fn subscribe(&self, line: &str) -> Result<watch::Receiver<()>> {
        let jobs = &mut *self.0.lock().await;
        if let Some((_, ticks)) = jobs.by_line.get(line) {
            return Ok(ticks.subscribe());
        }
        let scheduler = match &mut jobs.scheduler {
            Some(scheduler) => scheduler,
            none => {
                let scheduler = JobScheduler::new().await?;
                scheduler.start().await?;
                none.insert(scheduler)
            }
        };
        let (ticks, receiver) = watch::channel(());
        let sender = ticks.clone();
        let job = Job::new(line, move |_, _| sender.send_replace(()))?;
        jobs.by_line
            .insert(line.to_owned(), (scheduler.add(job).await?, ticks));
        Ok(receiver)
    }

    /// Removes the jobs that nothing follows any more.
    pub async fn remove_unused(&self) {
        let jobs = &mut *self.0.lock().await;
        let unused: Vec<_> = jobs
            .by_line
            .extract_if(|_, (_, ticks)| ticks.is_closed())
            .collect();
        for (_, (id, _)) in unused {
            if let Some(scheduler) = &jobs.scheduler {
                _ = scheduler.remove(&id).await;
            }
        }
    }
}
