//! A serving certificate in a Secret, and its renewal.
//!
//! Each certificate has an authority of its own, whose key is thrown away. `ca.crt` also keeps the authority
//! before it, so that a server which has yet to load the new certificate is still trusted.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::data::Secret;
use muster_runtime::Result;
use muster_runtime::https::{Authority, Certificate};
use serde_json::{Value, json};

const EXPIRES: &str = "muster.dev/expires";
const HOSTS: &str = "muster.dev/hosts";
const PEM_END: &str = "-----END CERTIFICATE-----\n";

/// Not `Debug`, because it holds a key.
#[derive(PartialEq)]
pub struct Issued {
    pub certificate: String,
    pub key: String,
    /// Newest first.
    pub authorities: String,
    pub expires: Timestamp,
    hosts: String,
}

impl Issued {
    /// What the Secret holds if that is sound and has over a third of its life left, or else a new one.
    pub fn current(
        held: Option<&Secret>,
        hosts: &[&str],
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<Self> {
        let old = held.and_then(Self::read);
        let before =
            old.as_ref().and_then(|old| Some(old.authorities.split_inclusive(PEM_END).next()?.to_owned()));
        if let Some(old) =
            old.filter(|old| old.hosts == hosts.join(",") && !old.renew_in(lifetime, now).is_zero())
        {
            return Ok(old);
        }
        let authority = Authority::generate(muster_api::condition::whole_seconds(now + lifetime))?;
        let (certificate, key) = authority.issue_pem(hosts)?;
        let authorities = authority.certificate + &before.unwrap_or_default();
        Ok(Self { certificate, key, authorities, expires: authority.expires, hosts: hosts.join(",") })
    }

    fn read(secret: &Secret) -> Option<Self> {
        let found = Self {
            certificate: secret.text("tls.crt")?,
            key: secret.text("tls.key")?,
            authorities: secret.text("ca.crt")?,
            expires: secret.metadata.annotation(EXPIRES)?.parse().ok()?,
            hosts: secret.metadata.annotation(HOSTS)?.into(),
        };
        found.for_serving().is_ok().then_some(found)
    }

    pub fn renew_in(&self, lifetime: Duration, now: Timestamp) -> Duration {
        Duration::try_from(self.expires.duration_since(now)).unwrap_or_default().saturating_sub(lifetime / 3)
    }

    pub fn for_serving(&self) -> Result<Certificate> {
        Certificate::from_pem(self.certificate.as_bytes(), self.key.as_bytes())
    }

    /// Fills in a Secret's manifest.
    pub fn write(&self, secret: &mut Value) {
        let [certificate, key, authorities] =
            [&self.certificate, &self.key, &self.authorities].map(|pem| BASE64_STANDARD.encode(pem));
        secret["data"] = json!({"tls.crt": certificate, "tls.key": key, "ca.crt": authorities});
        secret["metadata"]["annotations"][EXPIRES] = self.expires.to_string().into();
        secret["metadata"]["annotations"][HOSTS] = self.hosts.as_str().into();
    }
}

#[test]
fn a_renewal_keeps_trusting_the_certificate_before() {
    let (hours, start) = (|count: u64| Duration::from_secs(3600 * count), Timestamp::now());
    let next = |held: &Issued, host, hour| {
        let mut secret = json!({});
        held.write(&mut secret);
        Issued::current(
            Some(&serde_json::from_value(secret).unwrap()),
            &[host],
            hours(30),
            start + hours(hour),
        )
        .unwrap()
    };
    let mut first = Issued::current(None, &["a"], hours(30), start).unwrap();
    assert!(next(&first, "a", 19) == first && next(&first, "b", 1) != first);
    let second = next(&first, "a", 21);
    assert!(second.key != first.key && second.authorities.ends_with(&first.authorities));
    assert!(!next(&second, "a", 42).authorities.contains(&first.authorities));
    first.key = second.key;
    assert!(next(&first, "a", 1).certificate != first.certificate);
}
