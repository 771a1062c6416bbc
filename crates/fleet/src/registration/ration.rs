//! How often one cluster may have the hub write on its behalf, so that its flood of signing requests or of changes
//! delays nobody else: in the hub, in its API server, or at the signer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use muster_api::csr::Csr;
use muster_api::names::label::CLUSTER_NAME;

use super::subject::Subject;

/// Enough for all of a cluster's add-ons at once.
pub const BURST: u32 = 30;
const INTERVAL: Duration = Duration::from_secs(1);
/// When to try again after a refusal.
pub const LATER: Duration = Duration::from_secs(10);

/// For each requester, the time at which its ration is whole again.
#[derive(Default)]
pub struct Rations(HashMap<String, Instant>);

impl Rations {
    /// Whether the request may be looked at now.
    pub fn draw_for(&mut self, csr: &Csr, now: Instant) -> bool {
        // A join token is shared, so its holders are told apart by the cluster that they ask for.
        let requester = match Subject::from_common_name(&csr.spec.username) {
            Some(agent) => agent.cluster,
            None => format!("{} {}", csr.spec.username, csr.metadata.label(CLUSTER_NAME).unwrap_or_default()),
        };
        self.draw(requester, now)
    }

    pub fn draw(&mut self, requester: String, now: Instant) -> bool {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, whole| *whole > now);
        }
        let whole = self.0.entry(requester).or_insert(now);
        let granted = *whole < now + INTERVAL * BURST;
        if granted {
            *whole = now.max(*whole) + INTERVAL;
        }
        granted
    }
}

#[test]
fn a_flood_gets_its_burst_and_then_one_a_second_whatever_it_is_labelled() {
    let request = |user: &str, label: usize| -> Csr {
        let metadata = serde_json::json!({"labels": {CLUSTER_NAME: format!("c{label}")}});
        serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": {"username": user}})).unwrap()
    };
    let (mut rations, start) = (Rations::default(), Instant::now());
    let (agent, other) = ("system:open-cluster-management:a:1", "system:open-cluster-management:b:1");
    for (second, user, granted) in
        [(0, agent, 30), (0, other, 30), (0, "join-token", 100), (5, agent, 5), (3600, agent, 30)]
    {
        let now = start + Duration::from_secs(second);
        let drawn = (0..100).filter(|label| rations.draw_for(&request(user, *label), now)).count();
        assert_eq!(drawn, granted, "{user} at {second}");
    }
}
