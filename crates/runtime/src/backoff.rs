//! Growing pauses, spread out so that a fleet does not retry in step.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    next: Duration,
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, first, longest }
    }

    /// The pause before the next attempt. Its mean doubles up to the limit, and it falls anywhere within half
    /// of that, so that agents who lost the hub together do not come back together.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        pause.mul_f64(0.5 + fastrand::f64())
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Tries until it works, logging each new reason why it did not.
pub async fn persist<T, E: std::fmt::Display>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(15));
    let mut reported = String::new();
    loop {
        match attempt().await.map_err(|error| error.to_string()) {
            Ok(done) => return done,
            Err(error) if error == reported => {}
            Err(error) => {
                tracing::warn!("cannot {what}, retrying: {error}");
                reported = error;
            }
        }
        backoff.wait().await;
    }
}

/// Lengthens a pause by up to a quarter.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 4.0)
}

#[test]
fn a_fleet_that_lost_its_hub_together_comes_back_spread_out() {
    fastrand::seed(1);
    for outage in [10, 30, 600] {
        let mut arrivals = std::collections::HashMap::<u64, usize>::new();
        for _ in 0..1000 {
            let (mut backoff, mut now) = (crate::watch::RETRY, Duration::ZERO);
            while now.as_secs() < outage {
                now += backoff.pause();
            }
            *arrivals.entry(now.as_secs()).or_default() += 1;
        }
        assert!(arrivals.values().all(|in_a_second| *in_a_second < 170), "{outage} s: {arrivals:?}");
    }
}
