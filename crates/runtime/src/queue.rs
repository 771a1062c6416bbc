//! The work queue: each key is handled by one worker at a time, however often it is added, and a
//! key that fails backs off alone.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::metrics::QueueMeter;
use crate::waking::apart;
use crate::{Backoff, Error, Result};

const RETRY: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(30));

pub struct Queue<K> {
    shared: Arc<Shared<K>>,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

struct Shared<K> {
    name: &'static str,
    state: Mutex<State<K>>,
    added: Notify,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Priority {
    Background,
    Normal,
}

struct State<K> {
    keys: HashMap<K, Slot>,
    /// Indexed by priority. May hold keys that have since moved on; `Slot::wanted` has the last word.
    lines: [VecDeque<K>; 2],
    timers: BTreeSet<(Instant, K)>,
    meter: QueueMeter,
}

#[derive(Default)]
struct Slot {
    wanted: Option<Priority>,
    running: bool,
    due: Option<Instant>,
    retry: Option<(Backoff, String)>,
}

impl<K: Clone + Ord + Hash + Display> Queue<K> {
    /// `name` says what a key stands for, in logs and metrics.
    pub fn new(name: &'static str) -> Self {
        let state = State {
            keys: HashMap::new(),
            lines: Default::default(),
            timers: BTreeSet::new(),
            meter: QueueMeter::new(name),
        };
        Self { shared: Arc::new(Shared { name, state: Mutex::new(state), added: Notify::new() }) }
    }

    pub fn add(&self, key: K) {
        self.add_as(key, false);
    }

    /// With `background`, the key waits behind all others, so a restart does not delay real changes.
    pub fn add_as(&self, key: K, background: bool) {
        self.shared.state.lock().want(key, if background { Priority::Background } else { Priority::Normal });
        self.shared.added.notify_one();
    }

    /// Whether the key has been added since it was last taken.
    pub fn is_wanted(&self, key: &K) -> bool {
        self.shared.state.lock().keys.get(key).is_some_and(|slot| slot.wanted.is_some())
    }

    /// Handles keys until `stop`, then finishes those under way. `handle` may ask to see its key again
    /// after a pause; each answer replaces the one before.
    pub async fn run<F>(&self, workers: usize, stop: &CancellationToken, handle: impl Fn(K) -> F)
    where
        F: Future<Output = Result<Option<Duration>>>,
    {
        apart(self.serve(workers, stop, handle)).await;
    }

    async fn serve<F>(&self, workers: usize, stop: &CancellationToken, handle: impl Fn(K) -> F)
    where
        F: Future<Output = Result<Option<Duration>>>,
    {
        let mut running = FuturesUnordered::new();
        while !(stop.is_cancelled() && running.is_empty()) {
            let next_timer = self.shared.state.lock().fire_timers(Instant::now());
            while running.len() < workers && !stop.is_cancelled() {
                let Some(key) = self.shared.state.lock().take() else { break };
                let (started, work) = (Instant::now(), handle(key.clone()));
                running.push(async move { (key, started, work.await) });
            }
            tokio::select! {
                Some((key, started, outcome)) = running.next() => self.finish(key, started, outcome),
                () = self.shared.added.notified() => {}
                () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
                () = stop.cancelled(), if !stop.is_cancelled() => {}
            }
        }
    }

    fn finish(&self, key: K, started: Instant, outcome: Result<Option<Duration>>) {
        let mut state = self.shared.state.lock();
        state.meter.finished(started.elapsed(), outcome.is_err());
        let mut slot = state.keys.remove(&key).unwrap_or_default();
        let pause = match outcome {
            Ok(pause) => {
                slot.retry = None;
                pause
            }
            Err(error) => Some(self.back_off(&key, &mut slot, &error)),
        };
        let due = pause.map(|pause| Instant::now() + pause);
        if let Some(due) = due {
            state.timers.insert((due, key.clone()));
        }
        if let Some(priority) = slot.wanted {
            state.lines[priority as usize].push_back(key.clone());
        }
        if due.is_some() || slot.wanted.is_some() {
            state.keys.insert(key, Slot { running: false, due, ..slot });
        }
    }

    fn back_off(&self, key: &K, slot: &mut Slot, error: &Error) -> Duration {
        // Losing a race with another writer is routine; it is worth a line only if it goes on.
        let routine = slot.retry.is_none() && (error.is_conflict() || error.is_not_found());
        let (backoff, reported) = slot.retry.get_or_insert((RETRY, String::new()));
        if !routine && *reported != error.to_string() {
            *reported = error.to_string();
            tracing::warn!("{} {key}: {error}; retrying", self.shared.name);
        }
        backoff.pause()
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn want(&mut self, key: K, priority: Priority) {
        let slot = self.keys.entry(key.clone()).or_default();
        if slot.wanted.is_none() {
            self.meter.added();
        }
        if slot.wanted < Some(priority) {
            slot.wanted = Some(priority);
            if !slot.running {
                self.lines[priority as usize].push_back(key);
            }
        }
    }

    fn fire_timers(&mut self, now: Instant) -> Option<Instant> {
        while self.timers.first()?.0 <= now {
            let (_, key) = self.timers.pop_first()?;
            self.want(key, Priority::Normal);
        }
        self.timers.first().map(|(due, _)| *due)
    }

    fn take(&mut self) -> Option<K> {
        loop {
            let key = self.lines.iter_mut().rev().find_map(VecDeque::pop_front)?;
            if let Some(slot) = self.keys.get_mut(&key).filter(|slot| slot.wanted.is_some() && !slot.running)
            {
                (slot.wanted, slot.running) = (None, true);
                self.meter.taken();
                if let Some(due) = slot.due.take() {
                    self.timers.remove(&(due, key.clone()));
                }
                return Some(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::sleep;

    use super::*;

    /// Runs the queue for a simulated minute and returns when each key was started, in milliseconds.
    async fn trace(
        queue: &Queue<&'static str>,
        workers: usize,
        handle: impl AsyncFn(&'static str, usize) -> Result<Option<Duration>>,
    ) -> Vec<(&'static str, u128)> {
        let (start, stop, log) = (Instant::now(), CancellationToken::new(), RefCell::new(Vec::new()));
        let run = queue.run(workers, &stop, |key| {
            log.borrow_mut().push((key, start.elapsed().as_millis()));
            handle(key, log.borrow().iter().filter(|(k, _)| *k == key).count())
        });
        tokio::join!(run, async {
            sleep(Duration::from_secs(60)).await;
            stop.cancel();
        });
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn adds_merge_and_a_running_key_runs_again_afterwards() {
        let queue = Queue::new("test");
        queue.add("a");
        queue.add("a");
        let log = trace(&queue, 4, async |key, round| {
            if round == 1 {
                queue.add(key);
                queue.add(key);
            }
            sleep(Duration::from_millis(100)).await;
            Ok(None)
        });
        assert_eq!(log.await, [("a", 0), ("a", 100)]);
        assert!(queue.shared.state.lock().keys.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn real_changes_overtake_the_background() {
        let queue = Queue::new("test");
        ["old", "promoted"].into_iter().for_each(|key| queue.add_as(key, true));
        ["new", "promoted"].into_iter().for_each(|key| queue.add(key));
        assert_eq!(trace(&queue, 1, async |_, _| Ok(None)).await, [("new", 0), ("promoted", 0), ("old", 0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_key_backs_off_without_delaying_others() {
        let queue = Queue::new("test");
        queue.add("bad");
        queue.add("good");
        let log = trace(&queue, 1, async |key, round| match key {
            "bad" => Err(Error::Fenced),
            _ => Ok((round == 1).then_some(Duration::from_secs(5))),
        })
        .await;
        let times = |key| log.iter().filter(|(k, _)| *k == key).map(|(_, at)| *at).collect::<Vec<_>>();
        assert_eq!(times("good"), [0, 5000]);
        let pauses: Vec<_> = times("bad").windows(2).map(|pair| pair[1] - pair[0]).collect();
        let is_near = |(round, pause): (usize, &u128)| (10 << round..=(30 << round) + 1).contains(pause);
        assert!(pauses.len() >= 10 && pauses.iter().enumerate().take(11).all(is_near), "{pauses:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn stopping_finishes_what_runs_and_starts_nothing() {
        let (queue, finished) = (Queue::new("test"), RefCell::new(Vec::new()));
        queue.add("slow");
        queue.add("waiting");
        trace(&queue, 1, async |key, _| {
            sleep(Duration::from_secs(90)).await;
            finished.borrow_mut().push(key);
            Ok(None)
        })
        .await;
        assert_eq!(finished.into_inner(), ["slow"]);
    }
}
