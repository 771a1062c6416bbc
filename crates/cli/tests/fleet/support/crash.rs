//! Killing processes between their writes.

use std::time::Duration;

use muster_lab::Request;

use super::Rig;

pub struct Victim<'a> {
    pub process: &'a str,
    pub wrote: &'a dyn Fn(&Request) -> bool,
    /// Starts it, without waiting.
    pub start: &'a dyn Fn(),
}

/// A process that starts on a new port has to register its webhooks there.
pub fn publishes(write: &Request) -> bool {
    write.resource.ends_with("webhookconfigurations") || write.resource == "customresourcedefinitions"
}

/// Runs `goal` while killing each victim with SIGKILL: at first as soon as it has made one write, and then ever
/// later, since a process that has crashed may repeat writes. Returns how often each was killed, with all of them
/// started anew.
pub async fn while_killing<const N: usize>(
    rig: &Rig,
    victims: [Victim<'_>; N],
    goal: impl Future<Output = ()>,
) -> [usize; N] {
    let (mut kills, mut written) = ([0; N], [0; N]);
    let killer = async {
        loop {
            let writes = rig.writes();
            for (index, victim) in victims.iter().enumerate() {
                written[index] +=
                    writes.iter().filter(|it| it.code < 300 && !publishes(it) && (victim.wrote)(it)).count();
                if written[index] > kills[index] / 3 {
                    rig.kill(victim.process).await;
                    (victim.start)();
                    (kills[index], written[index]) = (kills[index] + 1, 0);
                }
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! { biased; () = goal => {}, () = killer => {} }
    // The killer may have been stopped between a kill and the new start.
    for victim in victims {
        rig.lab().kill(victim.process).await.unwrap();
        (victim.start)();
        rig.lab().wait_ready(victim.process).await.unwrap();
    }
    kills
}
