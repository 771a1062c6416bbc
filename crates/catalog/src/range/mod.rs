//! The two dialects of version ranges. Both ignore build metadata.
//!
//! Published catalogs depend on the oddities of the Go libraries that define these, so those are kept.

mod published;
mod requested;

pub use published::Published;
pub use requested::Requested;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a version range; write it as in {example}")]
pub struct InvalidRange {
    text: String,
    example: &'static str,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Version;

    const VERSIONS: [&str; 8] =
        ["0.0.3", "0.2.9", "1.0.0", "1.2.0", "1.2.3-rc.1", "1.2.3+4", "1.3.0", "2.0.0"];

    fn admitted(admits: impl Fn(&Version) -> bool) -> String {
        VERSIONS.into_iter().filter(|text| admits(&text.parse().unwrap())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_request_may_be_partial_and_hides_pre_releases() {
        for (range, expected) in [
            ("1.2", "1.2.0 1.2.3+4"),
            ("v1.2.3", "1.2.3+4"),
            ("^0.0.3 || ^0.2.3", "0.0.3 0.2.9"),
            (">1.2, <=2", "1.3.0 2.0.0"),
            (">=1.2.1-0 <1.3", "1.2.3-rc.1 1.2.3+4"),
            ("!=1.x", "0.0.3 0.2.9 2.0.0"),
            ("1.0 - 1.2", "1.0.0 1.2.0 1.2.3+4"),
            ("~0.0.0", "0.0.3 0.2.9 1.0.0 1.2.0 1.2.3+4 1.3.0 2.0.0"),
        ] {
            let parsed: Requested = range.parse().unwrap();
            assert_eq!(admitted(|version| parsed.admits(version)), expected, "{range}");
        }
        for range in ["", "latest", "==1.0.0", ">=1.0.0<2.0.0", "1.2.3.4", "1 ||", "1,"] {
            assert!(range.parse::<Requested>().is_err(), "{range}");
        }
    }

    #[test]
    fn a_published_range_is_strict_and_includes_pre_releases() {
        for (range, expected) in [
            (">= 1.2.0 < 1.3.0", "1.2.0 1.2.3-rc.1 1.2.3+4"),
            ("<0.1.0 || >1.2.x !2.0.0", "0.0.3 1.3.0"),
            ("1.x.x", "1.0.0"),
            ("!=1.2.x", ""),
        ] {
            let parsed: Published = range.parse().unwrap();
            assert_eq!(admitted(|version| parsed.admits(version)), expected, "{range}");
        }
        for range in ["", "1.2", "v1.2.0", ">=1.0.0, <2.0.0", "|| 1.0.0", "^1.0.0"] {
            assert!(range.parse::<Published>().is_err(), "{range}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn the_dialects_agree_on_plain_comparisons(range in "(>|<|>=|<=|!=|=)[0-2]\\.[0-3]\\.[0-3]( (>|<)[0-2]\\.[0-3]\\.0)?",
                                                   version in "[0-2]\\.[0-3]\\.[0-3]") {
            let version = version.parse().unwrap();
            prop_assert_eq!(range.parse::<Requested>().unwrap().admits(&version),
                            range.parse::<Published>().unwrap().admits(&version));
        }

        #[test]
        fn whatever_parses_prints_as_written(range in "[-0-9.xX*v<>=!~^|, é+]{0,12}") {
            prop_assert!(range.parse::<Requested>().map_or(true, |parsed| parsed.to_string() == range));
            prop_assert!(range.parse::<Published>().map_or(true, |parsed| parsed.to_string() == range));
        }
    }
}
