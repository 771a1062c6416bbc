//! Waiting for an agent by watching one work, and saying early what is taking long.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use muster_api::Key;
use muster_runtime::{Cache, Client, Error, Scope};
use tokio::time::timeout;

use super::board::Board;
use crate::view::Trouble;
use crate::view::work::{Detailed, RESOURCE};

/// Some failures clear by themselves, as when a CRD was only just created. One that lasts this long
/// is final, and any other obstacle is by then worth a line.
const SETTLING: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Patience {
    /// How long to wait for the clusters, such as 30s or 2m
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub timeout: Duration,
    /// Return once the hub has taken the change
    #[arg(long)]
    pub no_wait: bool,
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().map(SignedDuration::from_secs).or_else(|_| text.parse::<SignedDuration>());
    let positive = parsed.ok().filter(SignedDuration::is_positive);
    positive.map(SignedDuration::unsigned_abs).ok_or("give a time above zero, such as 30s, 2m or 1h30m")
}

/// How a wait ended, with the work as it was last seen.
pub enum End {
    /// The wait's own test was met, a failure has lasted, or the work is gone (`None`).
    Settled(Option<Arc<Detailed>>),
    TimedOut(Arc<Detailed>),
    /// The hub did not let the work be followed.
    Blind(Error),
}

/// Follows the work with this UID until `done` holds for it.
pub async fn follow(
    client: &Client,
    key: &Key,
    uid: &str,
    limit: Duration,
    board: &Board,
    done: impl Fn(&Detailed) -> bool,
) -> End {
    let cache = Cache::<Detailed>::new(client, Scope::one(RESOURCE, key));
    let read = || cache.get(key).map(|work| work.filter(|work| work.metadata.uid == uid));
    let settle = async {
        loop {
            let Some(work) = read()?.filter(|work| !done(work)) else { return read() };
            let obstacle = work.obstacle();
            let say = |lasted| {
                obstacle.iter().for_each(|found| board.waiting(&key.namespace, &found.summary, lasted))
            };
            say(false);
            let moved = |now: &Detailed| done(now) || now.obstacle() != obstacle;
            let change =
                || cache.until(|_| read().ok().flatten().is_none_or(|now| moved(&now)).then_some(()));
            if timeout(SETTLING, change()).await.is_err() {
                if work.is_broken() {
                    return read();
                }
                say(true);
                change().await;
            }
        }
    };
    // An outage may pass within the time allowed; a missing right will not.
    let refused = async {
        loop {
            cache.failed().await;
            match cache.failure() {
                Some(error) if error.is_denied() => return error,
                _ => tokio::time::sleep(SETTLING).await,
            }
        }
    };
    let watch = async {
        if let Err(error) = cache.first_answer().await {
            return End::Blind(error);
        }
        let ended = tokio::select! {
            ended = timeout(limit, settle) => ended,
            error = refused => return End::Blind(error),
        };
        match (ended, cache.failure()) {
            (Ok(settled), _) => settled.map_or_else(End::Blind, End::Settled),
            (Err(_), Some(error)) => End::Blind(error),
            (Err(_), None) => {
                read().map_or_else(End::Blind, |work| work.map_or(End::Settled(None), End::TimedOut))
            }
        }
    };
    cache.during(watch).await
}

/// What was still awaited when the time ran out, and the likely cause.
pub fn overdue(work: &Detailed, limit: Duration) -> Option<Trouble> {
    let Trouble { cause, summary, remedy } = work.obstacle()?;
    let limit = SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX);
    Some(Trouble::new(cause, format!("after {limit:#}, {summary}"), remedy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples::work;

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, millis) in
            [("30s", 30_000), ("2m", 120_000), ("1h30m", 5_400_000), ("45", 45_000), ("500ms", 500)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "0", "0s", "-5s", "soon", "99999999999999999999"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_timeout_says_what_was_awaited() {
        let trouble = overdue(&work("edge", &[]), Duration::from_secs(90)).unwrap();
        assert_eq!(trouble.summary, "after 1m 30s, work shop has not been picked up by the agent");
        assert!(trouble.remedy.contains("`muster agent` is running on edge"));
    }
}
