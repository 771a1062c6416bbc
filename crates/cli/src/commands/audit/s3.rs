//! As much of S3 as storing one object takes: requests in the path style, with Signature Version 4.

use std::time::Duration;

use jiff::Timestamp;
use muster_fleet::sha256_hex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, StatusCode, Url};
use ring::hmac;

use crate::output::progress;
use crate::problem::Problem;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');
const SIGNED_HEADERS: &str = "host;x-amz-content-sha256;x-amz-date";

/// Not `Debug`, because it holds a key.
pub struct Store {
    client: Client,
    base: Url,
    /// The key's ID, and its secret.
    credentials: (String, String),
    region: String,
    trace: bool,
}

struct Answer {
    status: StatusCode,
    body: String,
}

impl Answer {
    fn field(&self, name: &str) -> &str {
        let after = self.body.split_once(&format!("<{name}>")).unwrap_or_default().1;
        after.split('<').next().unwrap_or_default()
    }

    fn problem(&self, doing: &str) -> Problem {
        let next = match self.field("Code") {
            "InvalidAccessKeyId" | "SignatureDoesNotMatch" => "Check --accesskeyid and --secretaccesskey.",
            "AccessDenied" => "Use a key that may write to this bucket.",
            "RequestTimeTooSkewed" => "Set this machine's clock.",
            _ => "Check --endpoint, --usessl, --region and --bucket.",
        };
        let said = format!("{} {} {:.300}", self.status, self.field("Code"), self.field("Message"));
        Problem::failed(format!("cannot {doing}: the store answers {}", said.trim_end())).next(next)
    }
}

impl Store {
    pub fn new(
        endpoint: &str,
        tls: bool,
        credentials: (String, String),
        region: String,
        trace: bool,
    ) -> Result<Self, Problem> {
        let scheme = if endpoint.contains("://") {
            ""
        } else if tls {
            "https://"
        } else {
            "http://"
        };
        let is_plain = |url: &Url| {
            (url.scheme() == "https" || url.scheme() == "http" && !tls)
                && url.path() == "/"
                && url.username().is_empty()
        };
        let base =
            Url::parse(&format!("{scheme}{}", endpoint.trim())).ok().filter(is_plain).ok_or_else(|| {
                Problem::usage("the endpoint is not a host and a port")
                    .next("Write it as s3.example.com or s3.example.com:9000.")
            })?;
        // A redirect would take the signed request to another host.
        let builder =
            || Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(Duration::from_secs(60));
        let builder = if base.scheme() == "http" { builder().tls_certs_only([]) } else { builder() };
        // A proxy's loopback is not ours.
        let local = matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let client = if local { builder.no_proxy() } else { builder }.build().map_err(Problem::failed)?;
        Ok(Self { client, base, credentials, region, trace })
    }

    /// The bucket is made only if it turns out to be missing, so a key that may only write objects will do.
    pub async fn put(&mut self, bucket: &str, key: &str, json: &str) -> Result<(), Problem> {
        let key = key.trim_start_matches('/');
        if bucket.contains('/')
            || key.is_empty()
            || key.split('/').chain([bucket]).any(|part| part == "." || part == "..")
        {
            return Err(Problem::usage(format!("{bucket}/{key} is no place in a store"))
                .next("Check --bucket and --path."));
        }
        let path = format!("/{bucket}/{key}");
        let mut answer = self.send(&path, json).await?;
        if answer.field("Code") == "NoSuchBucket" {
            let place = match self.region.as_str() {
                "us-east-1" => String::new(),
                region => format!(
                    "<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>"
                ),
            };
            let made = self.send(&format!("/{bucket}"), &place).await?;
            if !made.status.is_success() && made.field("Code") != "BucketAlreadyOwnedByYou" {
                return Err(made.problem(&format!("make the bucket {bucket}")));
            }
            answer = self.send(&path, json).await?;
        }
        if answer.status.is_success() {
            Ok(())
        } else {
            Err(answer.problem(&format!("store {bucket}/{key}")))
        }
    }

    async fn send(&mut self, path: &str, body: &str) -> Result<Answer, Problem> {
        let answer = self.attempt(path, body).await?;
        match answer.field("Region") {
            region if answer.status.is_success() || region.is_empty() || region == self.region => Ok(answer),
            region => {
                self.region = region.into();
                self.attempt(path, body).await
            }
        }
    }

    async fn attempt(&self, path: &str, body: &str) -> Result<Answer, Problem> {
        let mut url = self.base.clone();
        url.set_path(&utf8_percent_encode(path, ESCAPED).to_string());
        let (time, digest) =
            (Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string(), sha256_hex(body.as_bytes()));
        let request = self
            .client
            .request(Method::PUT, url.clone())
            .header("authorization", self.authorization(&url, &time, &digest));
        let kind = if body.starts_with('{') { "application/json" } else { "application/xml" };
        let request = request
            .header("x-amz-date", time)
            .header("x-amz-content-sha256", digest)
            .header("content-type", kind);
        let exchange = async {
            let response = request.header("content-length", body.len()).body(body.to_owned()).send().await?;
            Ok(Answer {
                status: response.status(),
                body: String::from_utf8_lossy(&response.bytes().await?).into_owned(),
            })
        };
        let answer = exchange.await.map_err(|error: reqwest::Error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
            Problem::failed(format!("cannot reach {}: {}", self.base, causes.last().unwrap_or(&error)))
                .next("Check --endpoint and --usessl.")
        })?;
        if self.trace {
            progress(format!("PUT {url}: {}", answer.status));
        }
        Ok(answer)
    }

    fn authorization(&self, url: &Url, time: &str, digest: &str) -> String {
        let sign = |key: &[u8], text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
        };
        let (id, secret) = &self.credentials;
        let scope = format!("{}/{}/s3/aws4_request", &time[..8], self.region);
        let headers = format!("host:{}\nx-amz-content-sha256:{digest}\nx-amz-date:{time}\n", url.authority());
        let canonical = format!("PUT\n{}\n\n{headers}\n{SIGNED_HEADERS}\n{digest}", url.path());
        let key = scope.split('/').fold(format!("AWS4{secret}").into_bytes(), |key, part| sign(&key, part));
        let signature = hex::encode(sign(
            &key,
            &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha256_hex(canonical.as_bytes())),
        ));
        format!(
            "AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={SIGNED_HEADERS}, Signature={signature}"
        )
    }
}
