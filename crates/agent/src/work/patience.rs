//! How long a round waits for the hub to take a status. A work has one round at a time, so a hub that has fallen
//! silent would otherwise hold up the next repair until the request times out.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{Instant, sleep};

const LEAST: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// It follows the hub's pace, so that a slow hub is not asked everything twice.
#[derive(Default)]
pub struct Patience(Cell<Duration>);

impl Patience {
    /// `None` if the write was given up: soon when the hub `is_away`, and otherwise only if it is overdue while
    /// the next round `is_due`. It may still take effect.
    pub async fn wait<T>(
        &self,
        write: impl Future<Output = T>,
        is_away: impl Fn() -> bool,
        is_due: impl Fn() -> bool,
    ) -> Option<T> {
        let (started, limit) = (Instant::now(), self.0.get().max(LEAST));
        let give_up = async {
            loop {
                sleep(LOOK_EVERY).await;
                if is_away() || started.elapsed() >= limit && is_due() {
                    return;
                }
            }
        };
        let answer = tokio::select! { biased; answer = write => Some(answer), () = give_up => None };
        self.0.set(started.elapsed() * 2);
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_absent_hub_or_a_waiting_round_ends_a_write_and_a_slow_hub_gets_its_turn() {
        let patience = Patience::default();
        for (latency, away, due, answered, waited) in [
            (20_000, false, false, true, 20_000),
            (100, true, true, true, 100),
            (20_000, true, false, false, 250),
            (10_000, false, true, false, 3000),
            (10_000, false, true, false, 6000),
            (10_000, false, true, true, 10_000),
            (10_000, false, true, true, 10_000),
        ] {
            let started = Instant::now();
            let answer = patience.wait(sleep(Duration::from_millis(latency)), || away, || due).await;
            assert_eq!((answer.is_some(), started.elapsed().as_millis()), (answered, waited));
        }
    }
}
