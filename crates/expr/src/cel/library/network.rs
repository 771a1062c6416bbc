//! Kubernetes' URL, IP and CIDR libraries. They parse text and never touch a network.

use std::collections::BTreeMap;
use std::net::IpAddr::{self, V4, V6};
use std::sync::Arc;

use ipnet::IpNet;
use url::Url;

use crate::cel::meter::{Meter, Outcome, fault};
use crate::cel::value::Val::{Bool, Cidr, Int, Ip, Str};
use crate::cel::value::{Key, Val};

pub const SIGNATURES: &str = "url/1 isURL/1 .getScheme/0 .getHost/0 .getHostname/0 .getPort/0 .getEscapedPath/0 \
    .getQuery/0 .ip/0 ip/1 isIP/1 ip.isCanonical/1 .family/0 .isUnspecified/0 .isLoopback/0 \
    .isLinkLocalMulticast/0 .isLinkLocalUnicast/0 .isGlobalUnicast/0 \
    cidr/1 isCIDR/1 .containsIP/1 .containsCIDR/1 .masked/0 .prefixLength/0";

const MAX_URL: usize = 8 << 10;

/// An absolute URL or an absolute path. The parts are reported as written, as Go does, where `Url` would drop a
/// default port or add a slash.
#[derive(Debug)]
pub struct Link {
    pub text: String,
    scheme: String,
    host: String,
    path: String,
    query: String,
}

impl Link {
    pub fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_URL || text.starts_with(' ') || text.contains(char::is_control) {
            return None;
        }
        let relative = text.starts_with('/');
        let url = Url::parse(&if relative { format!("path://host{text}") } else { text.into() }).ok()?;
        let after = text.split_once(':').and_then(|(_, rest)| rest.strip_prefix("//")).filter(|_| !relative);
        let after = after.unwrap_or_default();
        let (authority, tail) = after.split_at(after.find(['/', '?', '#']).unwrap_or(after.len()));
        let has_path = !url.cannot_be_a_base() && (authority.is_empty() || tail.starts_with('/'));
        Some(Self {
            text: text.into(),
            scheme: if relative { "" } else { url.scheme() }.into(),
            host: authority.rsplit('@').next().unwrap_or_default().into(),
            path: if has_path { url.path() } else { "" }.into(),
            query: url.query().unwrap_or_default().into(),
        })
    }

    fn name_and_port(&self) -> (&str, &str) {
        let split = self.host.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let (name, port) = split.unwrap_or((&self.host, ""));
        (name.trim_matches(['[', ']']), port)
    }

    fn query(&self) -> Val {
        let mut values = BTreeMap::<Key, Vec<Val>>::new();
        for (name, value) in url::form_urlencoded::parse(self.query.as_bytes()) {
            values.entry(Key::Str(name.into())).or_default().push((*value).into());
        }
        Val::Map(Arc::new(values.into_iter().map(|(name, all)| (name, Val::List(all.into()))).collect()))
    }
}

pub fn call(name: &str, arguments: &[Val], meter: &mut Meter) -> Outcome<Option<Val>> {
    if let ("url" | "isURL", [Str(text)]) = (name, arguments) {
        meter.spend(text.len())?;
    }
    Ok(Some(match (name, arguments) {
        ("url", [Str(text)]) => {
            let refusal = || fault(format!("{text:?} is not an absolute URL or path"));
            Val::Url(Arc::new(Link::parse(text).ok_or_else(refusal)?))
        }
        ("isURL", [Str(text)]) => Bool(Link::parse(text).is_some()),
        ("getScheme", [Val::Url(link)]) => link.scheme.as_str().into(),
        ("getHost", [Val::Url(link)]) => link.host.as_str().into(),
        ("getHostname", [Val::Url(link)]) => link.name_and_port().0.into(),
        ("getPort", [Val::Url(link)]) => link.name_and_port().1.into(),
        ("getEscapedPath", [Val::Url(link)]) => link.path.as_str().into(),
        ("getQuery", [Val::Url(link)]) => link.query(),
        ("ip", [Str(text)]) => Ip(address(text)?),
        ("isIP", [Str(text)]) => Bool(address(text).is_ok()),
        ("ip.isCanonical", [Str(text)]) => Bool(address(text)?.to_string() == **text),
        ("family", [Ip(ip)]) => Int(if ip.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Ip(ip)]) => Bool(ip.is_unspecified()),
        ("isLoopback", [Ip(ip)]) => Bool(ip.is_loopback()),
        ("isLinkLocalMulticast", [Ip(V4(ip))]) => Bool(ip.octets().starts_with(&[224, 0, 0])),
        ("isLinkLocalMulticast", [Ip(V6(ip))]) => Bool(ip.segments()[0] & 0xff0f == 0xff02),
        ("isLinkLocalUnicast", [Ip(ip)]) => Bool(is_link_local(ip)),
        ("isGlobalUnicast", [Ip(ip)]) => {
            let broadcast = matches!(ip, V4(ip) if ip.is_broadcast());
            Bool(
                !(broadcast
                    || ip.is_unspecified()
                    || ip.is_loopback()
                    || ip.is_multicast()
                    || is_link_local(ip)),
            )
        }
        ("cidr", [Str(text)]) => Cidr(network(text)?),
        ("isCIDR", [Str(text)]) => Bool(network(text).is_ok()),
        ("containsIP", [Cidr(outer), Ip(ip)]) => Bool(outer.contains(ip)),
        ("containsIP", [Cidr(outer), Str(text)]) => Bool(outer.contains(&address(text)?)),
        ("containsCIDR", [Cidr(outer), Cidr(inner)]) => Bool(outer.contains(inner)),
        ("containsCIDR", [Cidr(outer), Str(text)]) => Bool(outer.contains(&network(text)?)),
        ("ip", [Cidr(network)]) => Ip(network.addr()),
        ("masked", [Cidr(network)]) => Cidr(network.trunc()),
        ("prefixLength", [Cidr(network)]) => Int(network.prefix_len().into()),
        _ => return Ok(None),
    }))
}

fn is_link_local(ip: &IpAddr) -> bool {
    match ip {
        V4(ip) => ip.is_link_local(),
        V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Kubernetes refuses an IPv4 address that is written as IPv6.
fn address(text: &str) -> Outcome<IpAddr> {
    let parsed = text.parse::<IpAddr>().ok().filter(|ip| ip.to_canonical() == *ip);
    parsed.ok_or_else(|| fault(format!("{text:?} is not an IP address")))
}

fn network(text: &str) -> Outcome<IpNet> {
    let parsed =
        text.split_once('/').and_then(|(ip, bits)| IpNet::new(address(ip).ok()?, bits.parse().ok()?).ok());
    parsed.ok_or_else(|| fault(format!("{text:?} is not a network in CIDR notation")))
}
