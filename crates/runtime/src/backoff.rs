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

/// Lengthens a pause by up to a quarter.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 4.0)
}
