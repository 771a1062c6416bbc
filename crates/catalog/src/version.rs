//! A bundle's version: semver, then the release that rebuilds of one version carry as build metadata.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use semver::Prerelease;

const LONGEST_RELEASE: usize = 20;

/// Build metadata that is not a release takes no part in order or equality.
#[derive(Clone, Debug)]
pub struct Version {
    pub(crate) semver: semver::Version,
    release: Option<Prerelease>,
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let semver = semver::Version::parse(text)
            .map_err(|_| format!("{text:?} is not a version; write three numbers, as in 1.2.0"))?;
        let release = Prerelease::new(&semver.build).ok();
        Ok(Self { semver, release: release.filter(|text| (1..=LONGEST_RELEASE).contains(&text.len())) })
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.semver.cmp_precedence(&other.semver).then_with(|| self.release.cmp(&other.release))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.semver.fmt(f)
    }
}

#[test]
fn a_release_orders_rebuilds_and_other_metadata_does_not() {
    let version = |text: &str| text.parse::<Version>().unwrap();
    let rising = ["1.0.0-rc.1", "1.0.0", "1.0.0+2", "1.0.0+10", "1.0.0+10.p", "1.0.0+a", "1.0.1", "1.10.0"];
    assert!(rising.map(version).is_sorted_by(|a, b| a < b));
    assert_eq!(version("1.0.0+007"), version("1.0.0"));
    assert_eq!(version("1.0.0+abcdefghijklmnopqrstu"), version("1.0.0"));
    assert!("v1.0.0".parse::<Version>().is_err());
}
