//! Carries out the eviction plan for records whose work has vanished.

use std::time::Duration;

use jiff::Timestamp;
use muster_api::Key;
use muster_api::names::annotation::EVICTION;
use muster_fleet::work::eviction::{Action, Observed, plan};
use muster_runtime::{Request, Result, persist};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Works;
use crate::session::Notices;

/// Works that vanish together are judged together, and a burst of changes is judged once.
const GATHERING: Duration = Duration::from_millis(500);
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

impl Works<'_> {
    pub(super) async fn keep_evicting(&self, notices: &Notices, grace: Duration) {
        let mut released = notices.released.subscribe();
        loop {
            // Absence from a cache that is not current means nothing.
            self.works.until(|works| works.current_since()).await;
            let id = released.borrow_and_update().clone();
            let pause =
                persist("settle evictions", async || self.evict(notices, id.as_deref(), grace).await).await;
            let news = async {
                tokio::select! { () = self.membership.notified() => {}, _ = released.changed() => {} }
            };
            if timeout(pause.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP), news).await.is_ok() {
                sleep(GATHERING).await;
            }
        }
    }

    async fn evict(
        &self,
        notices: &Notices,
        released: Option<&str>,
        grace: Duration,
    ) -> Result<Option<Duration>> {
        if self.works.current_since().is_none() {
            return Ok(Some(Duration::ZERO));
        }
        let all = self.records.all();
        let has_work = |name: &str| {
            !matches!(self.works.get(&Key::new(self.namespace, name)), Ok(None))
                || self.slipped.lock().contains_key(name)
        };
        let records: Vec<_> =
            all.iter().map(|record| (&**record, has_work(&record.spec.manifest_work_name))).collect();
        let plan = plan(
            Observed { cluster: self.namespace, author: self.author, records: &records, released, grace },
            Timestamp::now(),
        );
        for (index, action) in &plan.actions {
            let record = records[*index].0;
            let request = match action {
                Action::Mark(mark) => {
                    Request::amend(record, json!({"metadata": {"annotations": {EVICTION: mark}}}))
                }
                Action::Start(time) => {
                    Request::amend(record, json!({"status": {"evictionStartTime": time}})).status()
                }
                Action::Evict => {
                    tracing::warn!(
                        "evicting what work {} applied: the hub no longer has it",
                        record.spec.manifest_work_name
                    );
                    self.records.delete(&record.metadata.key()).await?;
                    self.queue.add(super::subject(self.author, &record.metadata.name));
                    continue;
                }
            };
            self.records.write(&request).await?;
        }
        if !plan.actions.is_empty() {
            return Ok(Some(Duration::ZERO));
        }
        notices.held.send_if_modified(|held| {
            let news = held.as_ref() != Some(&plan.held);
            plan.held.iter().filter(|_| news).for_each(|condition| tracing::warn!("{}", condition.message));
            *held = Some(plan.held);
            news
        });
        Ok(plan.recheck)
    }
}
