//! A clock that is checked against the `Date` of AWS's replies.

use athena_agent_model::Time;
use chrono::{DateTime, TimeDelta, Utc};
use parking_lot::Mutex;
use tokio::time::Instant;

/// `Date` is cut to the second and takes time to arrive.
const TOLERANCE: TimeDelta = TimeDelta::seconds(3);

#[derive(Debug, Default)]
pub(crate) struct Clock {
    last_reply: Mutex<Option<(Instant, Time)>>,
}

impl Clock {
    pub fn observe(&self, date_header: &str) {
        let Ok(date) = DateTime::parse_from_rfc2822(date_header).map(|date| date.to_utc()) else {
            return;
        };
        let mut last_reply = self.last_reply.lock();
        // A date is cut to the second, so taking each one would set the clock back again and again.
        let agrees = |(seen, last): (Instant, Time)| {
            (date..date + TOLERANCE).contains(&(last + seen.elapsed()))
        };
        if !last_reply.is_some_and(agrees) {
            *last_reply = Some((Instant::now(), date));
        }
    }

    pub fn now(&self) -> Time {
        let local = Utc::now();
        let at_aws = (*self.last_reply.lock()).map(|(seen, date)| date + seen.elapsed());
        at_aws
            .filter(|at_aws| (local - at_aws).abs() > TOLERANCE)
            .unwrap_or(local)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_goes_back_only_when_the_time_at_aws_does() {
        let clock = Clock::default();
        let at = |time: &str| format!("2020-01-01T{time}Z").parse::<Time>().unwrap();
        clock.observe("Wed, 01 Jan 2020 08:00:00 GMT");
        tokio::time::advance(Duration::from_millis(900)).await;
        clock.observe("Wed, 01 Jan 2020 08:00:00 GMT");
        assert_eq!(clock.now(), at("08:00:00.900"));
        clock.observe("Wed, 01 Jan 2020 08:00:01 GMT");
        assert_eq!(clock.now(), at("08:00:01"));
        clock.observe("Wed, 01 Jan 2020 07:00:00 GMT");
        assert_eq!(clock.now(), at("07:00:00"));
    }
}
