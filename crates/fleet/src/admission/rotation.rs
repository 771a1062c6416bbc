//! When the webhooks' certificate authority is replaced.
//!
//! A successor is made when a third of the lifetime is left, and signs from when a sixth is. All are
//! trusted until they expire, so the API server knows each one well before any process presents it.

/// Times are in Unix seconds, and an authority is known by its expiry.
#[derive(Debug, PartialEq)]
pub struct Rotation {
    pub signer: Option<i64>,
    pub needs_successor: bool,
    /// When the answer next changes.
    pub until: Option<i64>,
}

pub fn rotation(expiries: &[i64], lifetime: i64, now: i64) -> Rotation {
    let (renew, retire) = (lifetime / 3, lifetime / 6);
    let lasting = |margin: i64| expiries.iter().copied().filter(move |expiry| *expiry > now + margin);
    let events = [0, retire, renew].into_iter().flat_map(|margin| lasting(margin).map(move |at| at - margin));
    Rotation {
        signer: lasting(retire).min().or(lasting(0).max()),
        needs_successor: lasting(renew).next().is_none(),
        until: events.min(),
    }
}

#[test]
fn a_successor_is_trusted_before_it_signs() {
    for (expiries, now, signer, needs_successor, until) in [
        (&[][..], 0, None, true, None),
        (&[60], 0, Some(60), false, Some(40)),
        (&[60], 40, Some(60), true, Some(50)),
        (&[60, 100], 40, Some(60), false, Some(50)),
        (&[60, 100], 50, Some(100), false, Some(60)),
        (&[60], 55, Some(60), true, Some(60)),
        (&[60], 60, None, true, None),
    ] {
        assert_eq!(rotation(expiries, 60, now), Rotation { signer, needs_successor, until }, "{now}");
    }
}
