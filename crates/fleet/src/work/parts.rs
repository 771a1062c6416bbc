//! The names of the works that share a delivery too large for one. Later applies find them by these.

use crate::sha256_hex;

/// The name of a part, counted from 1.
pub fn name(delivery: &str, number: usize) -> String {
    if number == 1 { delivery.into() } else { format!("{delivery}.part-{number}") }
}

/// Which part of the delivery a work is, if any.
pub fn number(delivery: &str, work: &str) -> Option<usize> {
    let number = work.strip_prefix(delivery)?.strip_prefix(".part-").map_or(Some(1), |n| n.parse().ok())?;
    (number > 0 && name(delivery, number) == work).then_some(number)
}

/// The value of the label that all parts but the first have. A label holds 63 characters.
pub fn label(delivery: &str) -> String {
    if delivery.len() <= 63 { delivery.into() } else { sha256_hex(delivery.as_bytes())[..32].into() }
}

#[test]
fn only_the_names_of_parts_have_a_number() {
    for (work, expected) in [
        ("shop", Some(1)),
        ("shop.part-12", Some(12)),
        ("shop.part-1", None),
        ("shop.part-0", None),
        ("shop.part-02", None),
        ("shopping", None),
    ] {
        assert_eq!(number("shop", work), expected, "{work}");
    }
    assert_eq!((label("shop").as_str(), label(&"a".repeat(64)).len()), ("shop", 32));
}
