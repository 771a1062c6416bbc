//! What monitoring is told about a cluster: its state in one word, and when its certificate expires.

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::AUTH;
use muster_api::names::cluster::{ACCEPTED, AVAILABLE, CERTIFICATE_ROTATED, JOINED};
use muster_api::{Condition, Truth};

const VALID_UNTIL: &str = "The certificate is valid until ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    Denied,
    Joining,
    Available,
    Unavailable,
    Unknown,
    Leaving,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Pending,
        Self::Denied,
        Self::Joining,
        Self::Available,
        Self::Unavailable,
        Self::Unknown,
        Self::Leaving,
    ];

    pub fn of(cluster: &ManagedCluster) -> Self {
        let (accepted, conditions) = (cluster.spec.hub_accepts_client, &cluster.status.conditions);
        match conditions.status(AVAILABLE) {
            _ if cluster.metadata.is_deleting() => Self::Leaving,
            _ if !accepted && conditions.get(ACCEPTED).is_some() => Self::Denied,
            _ if !accepted => Self::Pending,
            _ if !conditions.is_true(JOINED) => Self::Joining,
            Some(Truth::True) => Self::Available,
            Some(Truth::False) => Self::Unavailable,
            _ => Self::Unknown,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Denied => "denied",
            Self::Joining => "joining",
            Self::Available => "available",
            Self::Unavailable => "unavailable",
            Self::Unknown => "unknown",
            Self::Leaving => "leaving",
        }
    }
}

/// What an agent says of its certificate. [`certificate_expiry`] reads the time back from the message's end.
pub fn certificate_condition(expires: Timestamp, failure: Option<&str>) -> Condition {
    let (reason, preface) = match failure {
        None => ("ClientCertificateUpdated", String::new()),
        // Cut here, because a message that is too long would lose its end.
        Some(why) => (
            "ClientCertificateUpdateFailed",
            format!("Not renewed: {}. ", &why[..why.floor_char_boundary(1024)]),
        ),
    };
    Condition::new(CERTIFICATE_ROTATED, failure.is_none(), reason, format!("{preface}{VALID_UNTIL}{expires}"))
}

/// `issued` is the expiry of the latest certificate that the hub saw issued for the cluster.
pub fn certificate_expiry(cluster: &ManagedCluster, issued: Option<Timestamp>) -> Option<Timestamp> {
    if cluster.metadata.annotation(AUTH).is_some() {
        return None;
    }
    let message =
        cluster.status.conditions.get(CERTIFICATE_ROTATED).map_or("", |condition| &condition.message);
    let ours = message.rsplit_once(VALID_UNTIL).and_then(|(_, time)| time.parse().ok());
    // A Go agent ends its message with "to TIME", which outlasts the signing request that Kubernetes deletes.
    let upstreams =
        || format!("{}Z", message.rsplit_once(" to ")?.1.strip_suffix(" +0000 UTC")?).parse().ok();
    ours.or_else(|| issued.max(upstreams()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(accepted: bool, conditions: impl IntoIterator<Item = Condition>) -> ManagedCluster {
        let mut cluster = ManagedCluster::default();
        cluster.spec.hub_accepts_client = accepted;
        conditions
            .into_iter()
            .for_each(|condition| cluster.status.conditions.set(condition, Timestamp::UNIX_EPOCH));
        cluster
    }

    #[test]
    fn states() {
        use Truth::{False, True, Unknown};
        for (accepted, conditions, state) in [
            (false, &[][..], "pending"),
            (false, &[(ACCEPTED, False), (JOINED, True), (AVAILABLE, True)], "denied"),
            (true, &[(ACCEPTED, True), (AVAILABLE, Unknown)], "joining"),
            (true, &[(JOINED, True), (AVAILABLE, True)], "available"),
            (true, &[(JOINED, True), (AVAILABLE, False)], "unavailable"),
            (true, &[(JOINED, True), (AVAILABLE, Unknown)], "unknown"),
            (true, &[(JOINED, True)], "unknown"),
        ] {
            let mut cluster = cluster(
                accepted,
                conditions.iter().map(|(kind, status)| Condition::new(kind, *status, "R", "")),
            );
            assert_eq!(State::of(&cluster).name(), state);
            cluster.metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH);
            assert_eq!(State::of(&cluster), State::Leaving);
        }
    }

    #[test]
    fn expiry_is_read_from_either_agent_or_from_what_was_issued() {
        let [early, late] =
            ["2030-01-02T03:04:05Z", "2031-01-01T00:00:00Z"].map(|time| time.parse::<Timestamp>().unwrap());
        let saying = |message| Condition::new(CERTIFICATE_ROTATED, true, "R", message);
        let go = saying("starting from 2029-01-02 03:04:05 +0000 UTC to 2030-01-02 03:04:05 +0000 UTC");
        for (condition, issued, expiry) in [
            (certificate_condition(early, None), Some(late), Some(early)),
            (certificate_condition(early, Some(&"é".repeat(5000))), None, Some(early)),
            (go.clone(), None, Some(early)),
            (go, Some(late), Some(late)),
            (saying("The certificate is valid until tea"), None, None),
            (saying(""), Some(late), Some(late)),
        ] {
            let mut cluster = cluster(true, [condition]);
            assert_eq!(certificate_expiry(&cluster, issued), expiry, "{cluster:?}");
            cluster.metadata.annotations.insert(AUTH.into(), "token".into());
            assert_eq!(certificate_expiry(&cluster, issued), None);
        }
    }
}
