//! Keeps other sites and other users of this machine out. The console reads with its owner's credentials.

use std::net::SocketAddr;

use axum::http::header::{COOKIE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri};
use muster_fleet::sha256_hex;
use ring::rand::{SystemRandom, generate};

use crate::problem::Problem;

const SHORTEST_TOKEN: usize = 16;

/// On every answer. No script or style in a page would run, and nothing can be loaded from elsewhere.
pub const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

pub struct Guard {
    port: u16,
    token: String,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// The address has the token, which the browser is to keep from now on.
    ByAddress,
    ByCookie,
    NoToken,
    /// Another site has pointed its own name at this machine.
    ForeignHost,
}

pub fn new_token() -> Result<String, Problem> {
    let random = generate::<[u8; 16]>(&SystemRandom::new());
    Ok(hex::encode(random.map_err(|_| Problem::failed("the system gives no random numbers"))?.expose()))
}

pub fn url(address: SocketAddr, token: &str) -> String {
    format!("http://{address}/?token={token}")
}

impl Guard {
    pub fn new(port: u16, token: String) -> Result<Self, Problem> {
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Problem::usage(format!(
                "the token must be at least {SHORTEST_TOKEN} letters and digits"
            ))
            .next("Make one with `openssl rand -hex 16`."));
        }
        Ok(Self { port, token })
    }

    pub fn cookie(&self) -> String {
        format!("{}={}; Path=/; HttpOnly; SameSite=Strict", self.cookie_name(), self.token)
    }

    /// Cookies do not tell ports apart, and several consoles may be open.
    fn cookie_name(&self) -> String {
        format!("muster-{}", self.port)
    }

    pub fn admit(&self, uri: &Uri, headers: &HeaderMap) -> Admission {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        // Any port will do, since a tunnel may give the console another.
        let is_own = |host: Authority| {
            let ip = host.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
            host.host() == "localhost" || ip.is_ok_and(|ip| ip.is_loopback())
        };
        // Digests are compared, so that the time taken says nothing about the token.
        let is_token = |given: &str| sha256_hex(given.as_bytes()) == sha256_hex(self.token.as_bytes());
        let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let mut cookies =
            text(COOKIE.as_str()).unwrap_or_default().split(';').filter_map(|it| it.trim().split_once('='));
        // A page on another port of this machine counts as the same site, and so has the cookie sent.
        let is_from_here = text("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
        if !text(HOST.as_str()).and_then(|host| host.parse().ok()).is_some_and(is_own) {
            Admission::ForeignHost
        } else if query.any(|(name, value)| name == "token" && is_token(&value)) {
            Admission::ByAddress
        } else if is_from_here && cookies.any(|(name, value)| name == self.cookie_name() && is_token(value)) {
            Admission::ByCookie
        } else {
            Admission::NoToken
        }
    }
}

#[test]
fn only_the_token_on_a_loopback_name_gets_in() {
    use Admission::*;
    const TOKEN: &str = "0123456789abcdef";
    let guard = Guard::new(80, TOKEN.into()).unwrap();
    let (address, cookie) = (&*format!("/?a=b&token={TOKEN}"), &*format!("a=b; muster-80={TOKEN}"));
    for (host, uri, cookie, site, expected) in [
        ("127.0.0.1:80", address, "", "cross-site", ByAddress),
        ("localhost:9000", "/", cookie, "same-origin", ByCookie),
        ("[::1]:80", "/", cookie, "none", ByCookie),
        ("127.0.0.1:80", "/", cookie, "same-site", NoToken),
        ("127.0.0.1:80", "/?token=", "muster-80=", "none", NoToken),
        ("127.0.0.1:80", "/?token=0123456789abcde", "", "none", NoToken),
        ("rebound.example:80", address, cookie, "same-origin", ForeignHost),
        ("127.0.0.1.example", address, cookie, "same-origin", ForeignHost),
        ("", address, cookie, "same-origin", ForeignHost),
    ] {
        let headers = [("host", host), ("cookie", cookie), ("sec-fetch-site", site)];
        let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        assert_eq!(
            guard.admit(&uri.parse().unwrap(), &HeaderMap::from_iter(headers)),
            expected,
            "{host} {uri} {site}"
        );
    }
    assert!(["short", "0123456789abcdef;"].iter().all(|token| Guard::new(80, token.to_string()).is_err()));
}
