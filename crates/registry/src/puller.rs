//! The operations on an image, each tried at its mirrors and then at its source.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Method, Request, Url};

use crate::cache::{Cache, Hold};
use crate::layers::Tree;
use crate::manifest::{self, Config, Descriptor, Manifest};
use crate::session::{Session, Shared};
use crate::{Attempt, Digest, Error, Failure, Platform, Reference, Result, Settings};

const PARALLEL_LAYERS: usize = 3;
const MOST_LAYERS: u64 = 512;
const DEEPEST_INDEX: u64 = 4;

/// Clones share connections and tokens. Making one costs nothing until it is used.
#[derive(Clone, Debug)]
pub struct Puller {
    pub(crate) shared: Arc<Shared>,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    /// What the reference points to, so an index's own where there is one. This is the digest to pin.
    pub digest: Digest,
    /// Of the image for the chosen platform.
    pub image_digest: Digest,
    pub labels: BTreeMap<String, String>,
    pub platform: Platform,
    /// The mirror or source that answered.
    pub source: Reference,
    layers: Vec<Descriptor>,
}

#[derive(Clone, Debug)]
pub struct Unpacked {
    /// As [`Resolved::digest`].
    pub digest: Digest,
    pub labels: BTreeMap<String, String>,
    /// The image's root. It must not be changed, and stays for as long as this value or a clone lives.
    /// No link in it leads out, but links may form loops.
    pub dir: PathBuf,
    _hold: Arc<Hold>,
}

/// Whether an image exists.
#[derive(Debug)]
pub enum Check {
    /// `platforms` is empty if the image names none.
    Found { digest: Digest, platforms: Vec<Platform> },
    /// Its name is invalid, every source lacks it, or it is not built for a platform that is needed.
    Unusable(Error),
    /// No definite answer. Nodes may have credentials, trust and mirrors that this process lacks.
    NotChecked(Error),
}

impl Puller {
    pub fn new(settings: Settings) -> Self {
        Self { shared: Arc::new(Shared::new(settings)) }
    }

    /// Finds the image's digest and labels, and checks its signature if one is required. Fetches no layer.
    pub async fn resolve(&self, image: &Reference) -> Result<Resolved> {
        self.at_each_source(image, |session| async move { resolve(&session, image).await }).await
    }

    /// Resolves the image and flattens its layers into the cache, unless they are there already.
    pub async fn unpack(&self, image: &Reference) -> Result<Unpacked> {
        self.at_each_source(image, |session| async move {
            let resolved = resolve(&session, image).await?;
            let hold = fetch(&session, &resolved).await?;
            Ok(Unpacked {
                digest: resolved.digest,
                labels: resolved.labels,
                dir: hold.root(),
                _hold: hold.into(),
            })
        })
        .await
    }

    /// Asks only whether the image exists, and runs on each of `needed`. Fetches no layer or signature.
    pub async fn check(&self, image: &str, needed: &[Platform]) -> Check {
        let ask = async {
            let image = Reference::parse(image)?;
            self.at_each_source(&image, |session| async move { check(&session, needed).await }).await
        };
        match ask.await {
            Ok(found) => found,
            Err(error) if error.is_definite() => Check::Unusable(error),
            Err(error) => Check::NotChecked(error),
        }
    }

    /// Fetches JSON from any web server, with the same authorities and proxy and with no credentials.
    /// Empty parameters are left out.
    pub async fn download(&self, url: &str, query: &[(&str, &str)], limit: u64) -> Result<Bytes, Failure> {
        let mut url =
            Url::parse(url).map_err(|error| Failure::Malformed(format!("its URL is invalid ({error})")))?;
        url.query_pairs_mut().extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        let (transport, mut request) = (&self.shared.transport, Request::new(Method::GET, url.clone()));
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
        let response = transport.send(request, url.scheme() == "http").await?;
        match response.status() {
            status if status.is_success() => transport.read(response, "its answer, in bytes,", limit).await,
            status => Err(crate::transport::unreachable(&url, format_args!("it answers {status}"))),
        }
    }

    async fn at_each_source<T, F>(&self, image: &Reference, operation: impl Fn(Session) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut attempts = Vec::new();
        for source in self.shared.settings.mirrors.sources(image)? {
            let failure = match Session::new(&self.shared, &source, "pull").map(&operation) {
                Ok(running) => match Box::pin(running).await {
                    Ok(value) => return Ok(value),
                    Err(failure) => failure,
                },
                Err(failure) => failure,
            };
            let is_final = failure.is_final();
            attempts.push(Attempt { source: source.reference, failure });
            if is_final {
                break;
            }
        }
        Err(Error::Pull { image: image.clone().into(), attempts })
    }
}

/// A lone image is taken whatever its platform, since catalogs and bundles are only data.
async fn resolve(session: &Session, image: &Reference) -> Result<Resolved, Failure> {
    let settings = &session.shared.settings;
    let (digest, mut manifest) = session.manifest(session.reference.version()).await?;
    settings.signers.verify(session, image, &digest).await?;
    let mut image_digest = digest.clone();
    for _ in 0..=DEEPEST_INDEX {
        match manifest {
            Manifest::Index(images) => {
                let chosen = manifest::choose(&images, &settings.platform)?;
                (image_digest, manifest) = session.manifest(&chosen.digest).await?;
            }
            Manifest::Image { config, layers } => {
                let config = read_config(session, &config).await?;
                let (labels, source) = (config.labels(), session.reference.clone());
                return Ok(Resolved {
                    digest,
                    image_digest,
                    labels,
                    platform: config.platform,
                    source,
                    layers,
                });
            }
        }
    }
    Err(Failure::TooLarge { what: "the nesting of its indexes", limit: DEEPEST_INDEX })
}

async fn read_config(session: &Session, config: &Descriptor) -> Result<Config, Failure> {
    manifest::decode("its configuration", &session.blob(config).await?)
}

async fn check(session: &Session, needed: &[Platform]) -> Result<Check, Failure> {
    let (digest, manifest) = session.manifest(session.reference.version()).await?;
    let (platforms, runs_anywhere) = match manifest {
        Manifest::Index(images) => {
            (manifest::platforms(&images), images.iter().any(|image| image.platform.is_none()))
        }
        Manifest::Image { config, .. } => {
            let platform = Some(read_config(session, &config).await?.platform).filter(Platform::is_known);
            (Vec::from_iter(platform.clone()), platform.is_none())
        }
    };
    let lacking = needed.iter().find(|wanted| !platforms.iter().any(|platform| platform.runs_on(wanted)));
    match lacking.filter(|_| !runs_anywhere) {
        Some(wanted) => Err(Failure::WrongArchitecture { wanted: wanted.clone(), offered: platforms }),
        None => Ok(Check::Found { digest, platforms }),
    }
}

async fn fetch(session: &Session, Resolved { image_digest, layers, .. }: &Resolved) -> Result<Hold, Failure> {
    let Settings { cache: dir, limits, .. } = &session.shared.settings;
    let (cache, key) = (Cache::new(dir, limits.cache), image_digest.hyphenated());
    if let Some(hold) = cache.find(&key) {
        return Ok(hold);
    }
    if layers.len() as u64 > MOST_LAYERS {
        return Err(Failure::TooLarge { what: "the number of its layers", limit: MOST_LAYERS });
    } else if layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size)) > limits.download {
        return Err(Failure::TooLarge { what: "its download, in bytes,", limit: limits.download });
    }
    let mut draft = cache.draft()?;
    let mut tree = Tree::new(draft.root(), *limits);
    let downloads: Vec<_> = layers.iter().map(|layer| session.layer(layer, dir)).collect();
    let mut downloads = stream::iter(downloads).buffered(PARALLEL_LAYERS);
    while let Some(layer) = downloads.next().await {
        let layer = layer?;
        // The draft goes along, so that a cancelled pull removes it only once nothing writes to it.
        (draft, tree) = blocking(move || tree.apply(layer).map(|()| (draft, tree))).await?;
    }
    blocking(move || cache.keep(draft, &key, tree.size())).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let ended = |_| Err(Failure::Malformed("unpacking it was interrupted".into()));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(ended)
}
