//! A catalog's or an extension's conditions as one answer, for whoever waits for it.

use super::names::condition::{HEALTHY, INSTALLED, PROGRESSING};
use crate::{Conditions, Truth};

#[derive(Debug, PartialEq)]
pub enum Outcome<'a> {
    Ready,
    /// It is applied as asked, and not known to work. With the cause if it is known not to.
    Applied(Option<&'a str>, &'a str),
    Underway(&'a str),
    /// The cause in CamelCase, and the message.
    Stuck(&'a str, &'a str),
}

/// `None` until an installer has judged this generation. Upstream's reports no health, so there being
/// installed is being ready.
pub fn outcome(conditions: &Conditions, generation: i64) -> Option<Outcome<'_>> {
    let progress =
        conditions.get(PROGRESSING).filter(|found| found.observed_generation == Some(generation))?;
    let health = conditions.get(HEALTHY).filter(|health| health.status != Truth::True);
    let cause = health.filter(|health| health.status == Truth::False).map(|health| health.reason.as_str());
    let installed = conditions.is_true(INSTALLED);
    Some(match progress.reason.as_str() {
        "Succeeded" => health.map_or(Outcome::Ready, |health| Outcome::Applied(cause, &health.message)),
        "RollingOut" => Outcome::Underway(&progress.message),
        _ if installed => Outcome::Stuck("UpgradeFailed", &progress.message),
        _ if health.is_some() && cause.is_none() => Outcome::Underway(&progress.message),
        reason => Outcome::Stuck(cause.unwrap_or(reason), &progress.message),
    })
}

#[test]
fn a_failed_upgrade_counts_though_the_old_version_is_healthy() {
    use crate::Condition;
    use Truth::{False, True, Unknown};

    for (progress, installed, health, expected) in [
        ("Succeeded", true, (True, "Ready"), Outcome::Ready),
        ("Succeeded", true, (False, "NoNodes"), Outcome::Applied(Some("NoNodes"), "health")),
        ("RollingOut", true, (True, "Ready"), Outcome::Underway("progress")),
        ("Retrying", false, (Unknown, "Settling"), Outcome::Underway("progress")),
        ("Retrying", false, (False, "ImageNotFound"), Outcome::Stuck("ImageNotFound", "progress")),
        ("Blocked", true, (True, "Ready"), Outcome::Stuck("UpgradeFailed", "progress")),
    ] {
        let mut conditions = Conditions::default();
        for condition in [
            Condition::new(PROGRESSING, true, progress, "progress"),
            Condition::new(INSTALLED, installed, "Any", ""),
            Condition::new(HEALTHY, health.0, health.1, "health"),
        ] {
            conditions.set(condition.at_generation(2), jiff::Timestamp::UNIX_EPOCH);
        }
        assert_eq!((outcome(&conditions, 2), outcome(&conditions, 3)), (Some(expected), None));
    }
}
