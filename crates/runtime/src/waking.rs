//! Fewer and cheaper wake-ups. A busy role spends most of its CPU on being woken, with cold caches, for
//! one small message at a time.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// With fewer requests under way than this, every answer is taken up at once.
const BUSY: usize = 8;
/// A pause is this part of the time that an answer takes, which bounds what it can cost in throughput.
const SHARE: u32 = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

thread_local! {
    static LOAD: Cell<Load> = Cell::default();
}

#[derive(Clone, Copy, Default)]
struct Load {
    under_way: usize,
    /// A moving average of how long requests take.
    latency: Duration,
}

impl Load {
    fn begun(self) -> Self {
        Self { under_way: self.under_way + 1, ..self }
    }

    fn ended(self, took: Duration) -> Self {
        // One request that hung must not be remembered for long.
        let took = took.min(LONGEST_PAUSE * SHARE * 2);
        Self { under_way: self.under_way.saturating_sub(1), latency: (self.latency * 7 + took) / 8 }
    }

    fn pause(self) -> Duration {
        if self.under_way < BUSY { Duration::ZERO } else { (self.latency / SHARE).min(LONGEST_PAUSE) }
    }
}

/// Counts a request as under way until it is dropped.
pub(crate) struct UnderWay(Instant);

impl UnderWay {
    pub fn begin() -> Self {
        LOAD.set(LOAD.get().begun());
        Self(Instant::now())
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        LOAD.set(LOAD.get().ended(self.0.elapsed()));
    }
}

/// For a thread that has nothing to do: while many of its requests are under way, it sleeps briefly so
/// that answers and watch events gather, and are then handled in one go.
pub fn let_answers_gather() {
    std::thread::sleep(LOAD.get().pause());
}

/// Polls `future` only when it was itself woken. A role is one task, so otherwise each of its watches and
/// timers would be polled whenever anything happens.
pub async fn apart<F: Future>(future: F) -> F::Output {
    FuturesUnordered::from_iter([future]).select_next_some().await
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use super::*;

    #[test]
    fn only_a_busy_thread_pauses_and_for_a_part_of_what_its_answers_take() {
        for (under_way, millis, pause) in [(7, 80, 0), (8, 80, 10), (32, 4, 0), (32, 30_000, 20)] {
            let load = Load { under_way, ..Load::default() };
            let load = (0..200).fold(load, |load, _| load.begun().ended(Duration::from_millis(millis)));
            assert_eq!((load.pause() + Duration::from_micros(1)).as_millis(), pause, "{under_way} {millis}");
        }
    }

    #[tokio::test]
    async fn what_is_apart_is_not_polled_for_its_neighbours() {
        let polls = Cell::new(0);
        let idle = poll_fn(|_| {
            polls.set(polls.get() + 1);
            Poll::Pending
        });
        let busy = async {
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! { biased; () = apart(idle) => {}, () = busy => {} }
        assert_eq!(polls.get(), 1);
    }
}
