//! Whether a wait is over: everything has stayed ready, or something is wrong that waiting cannot cure.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use muster_diagnose::Cause::{self, *};
use muster_diagnose::{Finding, Subject};

/// How long a fault must stand if a running controller might still put it right.
const CURABLE: Duration = Duration::from_secs(5);
/// How long if nothing runs that could.
const MOMENT: Duration = Duration::from_secs(1);
/// A crashing pod looks well between its crashes.
const LULL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Pod {
    pub running: bool,
    pub ready: bool,
    pub restarts: i64,
}

/// Those of the audit's namespaces that have not finished.
pub type Pods = BTreeMap<Subject, Pod>;

#[derive(Default)]
pub struct Patience {
    /// When each fault was first and last seen.
    faults: HashMap<(Cause, String), (Instant, Instant)>,
    /// How things stood when they were first all ready.
    calm: Option<(u64, Instant)>,
}

impl Patience {
    /// `state` changes whenever a pod or a workload comes, goes or restarts. It is `None` while anything is awaited.
    pub fn is_steady(&mut self, state: Option<u64>, steady: Duration, now: Instant) -> bool {
        self.calm = state.map(|state| self.calm.filter(|(held, _)| *held == state).unwrap_or((state, now)));
        self.calm.is_some_and(|(_, since)| now >= since + steady)
    }

    /// The place among `findings` of the first that ends the audit.
    pub fn fatal(&mut self, findings: &[Finding], pods: &Pods, now: Instant) -> Option<usize> {
        self.faults.retain(|_, (_, last)| now < *last + LULL);
        // A probe that fails is also how a slow start looks.
        let is_fault = |it: &&Finding| it.is_firm() && !matches!(it.cause, ProbeFailing | Unexplained);
        let blamed: BTreeSet<_> =
            findings.iter().filter(is_fault).flat_map(|it| it.affected.iter().chain(&it.chain)).collect();
        let starting = pods.iter().any(|(id, pod)| !pod.ready && !blamed.contains(id));
        let mut fatal = None;
        for (at, finding) in findings.iter().enumerate() {
            let Some(limit) = limit(finding, pods, starting) else { continue };
            let seen = self.faults.entry((finding.cause, finding.fault.clone())).or_insert((now, now));
            seen.1 = now;
            fatal = fatal.or((now >= seen.0 + limit).then_some(at));
        }
        fatal
    }
}

/// How long it must stand to be believed. `None` if waiting may well cure it. `starting` says that another
/// pod is still on its way, which may be the one that everything waits for.
fn limit(finding: &Finding, pods: &Pods, starting: bool) -> Option<Duration> {
    let restarts = pods.get(&finding.subject).map_or(0, |pod| pod.restarts);
    let anything_runs = pods.values().any(|pod| pod.running);
    match finding.cause {
        _ if !finding.is_firm() => None,
        ImageNotFound | ImageNameInvalid | ImageWrongArchitecture | CommandNotFound | PodSecurityDenied => {
            Some(Duration::ZERO)
        }
        ProbeFailing => (restarts > 0).then_some(Duration::ZERO),
        Unexplained | NodeNotReady | RegistryRateLimited | VolumeUnavailable | PodNetworkFailure
        | WebhookUnavailable | ApprovalPending | FinalizerBlocking | WriteConflict => None,
        ConfigMissing
        | PvcNotFound
        | ContainerExits
        | PeerUnreachable
        | ServiceWithoutEndpoints
        | DnsFailure
        | ApiNotServed
        | ReportsFailure
            if starting =>
        {
            None
        }
        ConfigMissing | PvcNotFound if !anything_runs => Some(MOMENT),
        _ if restarts > 1 => Some(Duration::ZERO),
        _ => Some(CURABLE),
    }
}

#[cfg(test)]
mod tests {
    use muster_diagnose::Confidence;

    use super::*;

    fn id(name: &str) -> Subject {
        Subject::new("Pod", "a", name)
    }

    /// The second at which a finding about the pod `x`, seen whenever `shows` says, ends the audit.
    fn ends(finding: &Finding, pods: &[(&str, Pod)], shows: fn(u64) -> bool) -> Option<u64> {
        let (start, mut patience) = (Instant::now(), Patience::default());
        let pods = pods.iter().map(|(name, pod)| (id(name), *pod)).collect();
        (0..60).find(|second| {
            let findings = Vec::from_iter(shows(*second).then(|| finding.clone()));
            patience.fatal(&findings, &pods, start + Duration::from_secs(*second)).is_some()
        })
    }

    #[test]
    fn what_waiting_cannot_cure_ends_the_wait_and_the_rest_does_not() {
        let (pending, up) = (Pod::default(), Pod { running: true, ready: true, restarts: 0 });
        let (slow, looping) = (Pod { ready: false, ..up }, Pod { restarts: 2, ..pending });
        for (cause, pods, expected) in [
            (ImageNotFound, vec![("x", pending), ("db", pending)], Some(0)),
            (PvcNotFound, vec![("x", pending)], Some(1)),
            (ConfigMissing, vec![("x", pending), ("operator", up)], Some(5)),
            (ConfigMissing, vec![("x", pending), ("operator", pending)], None),
            (ContainerExits, vec![("x", pending)], Some(5)),
            (ContainerExits, vec![("x", looping)], Some(0)),
            (PeerUnreachable, vec![("x", looping), ("db", slow)], None),
            (ProbeFailing, vec![("x", slow)], None),
            (ProbeFailing, vec![("x", looping)], Some(0)),
            (RegistryRateLimited, vec![("x", pending)], None),
        ] {
            let finding = Finding::new(cause, id("x"), "", "");
            assert_eq!(ends(&finding, &pods, |_| true), expected, "{cause:?} {pods:?}");
            assert_eq!(ends(&Finding { confidence: Confidence::Possible, ..finding }, &pods, |_| true), None);
        }
        let crash = Finding::new(ContainerExits, id("x"), "", "");
        assert_eq!(ends(&crash, &[("x", pending)], |second| second % 3 == 0), Some(6));
        assert_eq!(ends(&crash, &[("x", pending)], |second| second % 20 < 3), None);
    }

    #[test]
    fn no_cause_that_ends_a_wait_takes_more_than_five_seconds() {
        for cause in Cause::ALL {
            assert!(ends(&Finding::new(*cause, id("x"), "", ""), &[], |_| true) <= Some(5), "{cause:?}");
        }
    }

    #[test]
    fn a_restart_starts_the_calm_afresh() {
        let (start, mut patience) = (Instant::now(), Patience::default());
        let states = [Some(1), Some(1), Some(2), None, Some(2), Some(2), Some(2)];
        let steady = |(second, state)| {
            patience.is_steady(state, Duration::from_secs(2), start + Duration::from_secs(second))
        };
        assert_eq!((0..).zip(states).position(steady), Some(6));
    }
}
