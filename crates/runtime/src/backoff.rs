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

    /// The pause before the next attempt; each is twice the last, up to the limit.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        jitter(pause)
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
