//! Writing a schedule: the decisions in the order given, stopping at the first failure, and then the status.

use muster_api::placement::{Placement, PlacementDecision, PlacementStatus};
use muster_api::{Key, Kind};
use muster_fleet::placement::{Page, Write};
use muster_runtime::{Request, Result};
use serde_json::json;

use super::Scheduler;

impl Scheduler<'_> {
    pub(super) async fn bind(
        &self,
        placement: &Placement,
        writes: Vec<Write>,
        status: &PlacementStatus,
    ) -> Result<()> {
        for write in writes {
            match write {
                Write::Put(page) => self.put(placement, &page).await?,
                Write::Delete(name) => {
                    self.decisions.delete(&Key::new(&placement.metadata.namespace, name)).await?;
                }
            }
        }
        if *status != placement.status {
            self.placements.write(&Request::amend(placement, json!({"status": status})).status()).await?;
        }
        Ok(())
    }

    async fn put(&self, placement: &Placement, page: &Page) -> Result<()> {
        let (resource, namespace) = (PlacementDecision::RESOURCE, &placement.metadata.namespace);
        let mut decision = self.decisions.get(&Key::new(namespace, &page.name))?;
        if let Some(metadata) = page.metadata(placement, decision.as_deref()) {
            let mut body = json!({"apiVersion": resource.api_version(), "kind": resource.kind});
            body["metadata"] = metadata;
            let request = match &decision {
                Some(existing) => Request::amend(&**existing, body),
                None => Request::create(resource, namespace, &body),
            };
            decision = Some(self.decisions.write(&request).await?);
        }
        if let Some(decision) = decision
            && let Some(status) = page.status(&decision)
        {
            self.decisions.write(&Request::amend(&*decision, json!({"status": status})).status()).await?;
        }
        Ok(())
    }
}
