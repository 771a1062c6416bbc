//! Generated names.

use serde::Serialize;
use sha2::{Digest, Sha224};

const LIMIT: usize = 63;

/// Parts that add up to exactly the limit give a name one longer, as they do upstream.
pub fn join(base: &str, suffix: &str) -> String {
    let room =
        if base.len() + suffix.len() > LIMIT { (LIMIT - 1).saturating_sub(suffix.len()) } else { base.len() };
    format!("{}-{suffix}", &base[..base.floor_char_boundary(room)])
}

pub fn hash(value: &impl Serialize) -> String {
    let digest = Sha224::digest(go_json(value) + "\n");
    num_bigint::BigUint::from_bytes_be(&digest).to_str_radix(36)
}

/// Compact JSON with the further escapes of Go's encoder.
pub fn go_json(value: &impl Serialize) -> String {
    let text = serde_json::to_string(value).unwrap_or_default();
    ['<', '>', '&', '\u{2028}', '\u{2029}']
        .iter()
        .fold(text, |text, c| text.replace(*c, &format!("\\u{:04x}", u32::from(*c))))
}

/// A DNS subdomain, as most objects' names must be.
pub fn is_dns_name(name: &str) -> bool {
    let letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label = |label: &str| {
        label.starts_with(letter) && label.ends_with(letter) && label.chars().all(|c| letter(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(label)
}

#[test]
fn a_long_base_is_cut_and_the_boundary_overshoots() {
    let lengths = [55, 56, 57, 200].map(|base| join(&"a".repeat(base), "service").len());
    assert_eq!(lengths, [63, 64, 63, 63]);
    assert_eq!(go_json(&"a<b&c"), r#""a\u003cb\u0026c""#);
}
