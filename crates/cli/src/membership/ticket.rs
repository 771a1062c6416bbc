//! The join token: one word that holds the hub's address, its CA and a bootstrap credential.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use muster_runtime::kubeconfig::Endpoint;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "muster1.";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    pub server: String,
    /// PEM; empty for the system's authorities.
    pub ca: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    pub bearer_token: String,
}

impl Ticket {
    pub fn encode(&self) -> String {
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string()))
    }

    /// Mail and chat programs wrap long words, so white space is ignored. An error never quotes the token.
    pub fn decode(text: &str) -> Result<Self, &'static str> {
        let text: String = text.split_whitespace().collect();
        let text = text.trim_matches(['"', '\'', '`', '\u{feff}']);
        let body = text.strip_prefix(PREFIX).ok_or("it does not start with \"muster1.\"")?;
        let decoded =
            BASE64_URL_SAFE_NO_PAD.decode(body).ok().and_then(|json| serde_json::from_slice(&json).ok());
        decoded.ok_or("it is cut short or damaged")
    }

    pub fn endpoint(&self) -> Endpoint {
        let (server, tls_server_name) = (self.server.clone(), self.tls_server_name.clone());
        Endpoint {
            name: "hub".into(),
            server,
            ca: self.ca.clone().into_bytes(),
            tls_server_name,
            ..Endpoint::default()
        }
    }
}

#[test]
fn a_token_survives_being_pasted_and_damage_is_named() {
    let ticket =
        Ticket { server: "https://hub:6443".into(), bearer_token: "secret".into(), ..Ticket::default() };
    let text = ticket.encode();
    for pasted in [text.clone(), format!("\"{}\r\n  {}\"\n", &text[..30], &text[30..])] {
        assert!(Ticket::decode(&pasted).unwrap() == ticket);
    }
    assert_eq!(Ticket::decode(&text[..text.len() - 9]).err(), Some("it is cut short or damaged"));
    assert!(Ticket::decode("abcdef.0123456789abcdef").err().unwrap().contains("muster1."));
}
