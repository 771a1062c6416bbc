//! A SOURCE on the command line: a folder or an image, with a catalog's, a bundle's or a release's files.

use std::path::{Path, PathBuf};

use muster_catalog::bundle::Contents;
use muster_catalog::read::Malformed;
use muster_catalog::release::{self, Payload};
use muster_catalog::{Catalog, read};
use muster_registry::{Puller, Reference, Settings, Unpacked};

use crate::problem::Problem;

pub struct Source {
    given: String,
    image: Option<Unpacked>,
}

/// A mistyped path must not be sent to a registry, so an image has to name its host, and a tag or digest.
pub fn is_image(given: &str) -> bool {
    given.split_once('/').is_some_and(|(host, rest)| {
        !host.starts_with('.') && (host.contains(['.', ':']) || host == "localhost") && rest.contains(':')
    })
}

impl Source {
    /// An image is pulled with the logins, mirrors and authorities that Podman or Docker would use.
    pub async fn open(given: &str) -> Result<Self, Problem> {
        let settings = if is_image(given) { Settings::of_user() } else { Ok(Settings::default()) };
        Self::open_with(given, &Puller::new(settings.map_err(Problem::usage)?)).await
    }

    pub async fn open_with(given: &str, puller: &Puller) -> Result<Self, Problem> {
        if Path::new(given).exists() {
            return Ok(Self { given: given.into(), image: None });
        }
        if !is_image(given) {
            return Err(Problem::usage(format!("{given}: no such directory"))
                .next("Check the path. For an image, write REGISTRY/REPOSITORY:TAG in full."));
        }
        let pull = async { puller.unpack(&Reference::parse(given)?).await };
        Ok(Self { given: given.into(), image: Some(pull.await.map_err(Problem::usage)?) })
    }

    pub async fn pull(given: &str) -> muster_registry::Result<Self> {
        let image = Puller::new(Settings::of_user()?).unpack(&Reference::parse(given)?).await?;
        Ok(Self { given: given.into(), image: Some(image) })
    }

    /// By digest, if it is an image.
    pub fn pinned(&self) -> Option<String> {
        Some(Reference::parse(&self.given).ok()?.pinned(&self.image.as_ref()?.digest).to_string())
    }

    fn root(&self) -> &Path {
        self.image.as_ref().map_or(Path::new(&self.given), |image| &image.dir)
    }

    pub fn is_release(&self) -> bool {
        release::is_release(self.root())
    }

    pub fn release(&self) -> Result<Payload, Problem> {
        Payload::read(self.root(), &self.given).map_err(Problem::usage)
    }

    /// Where its catalog is, and what that is called in messages.
    pub fn configs(&self) -> Result<(PathBuf, PathBuf), Problem> {
        match &self.image {
            Some(image) => muster_installer::configs(image)
                .map_err(|cause| Problem::usage(format!("{} {cause}", self.given))),
            None => Ok((self.given.as_str().into(), self.given.as_str().into())),
        }
    }

    pub fn catalog(&self) -> Result<Catalog, Problem> {
        self.catalog_in(read::Detail::Outline)
    }

    pub fn catalog_in(&self, detail: read::Detail) -> Result<Catalog, Problem> {
        let (root, shown) = self.configs()?;
        let catalog = read::catalog(&root, &shown, detail).map_err(Problem::usage)?;
        if catalog.packages.is_empty() {
            return Err(Problem::usage(format!("{} holds no packages", self.given))
                .next("Name the folder of a file-based catalog, which is often called configs."));
        }
        Ok(catalog)
    }

    /// The outer error is for what is no bundle at all.
    pub fn bundle(&self) -> Result<Result<Contents, Malformed>, Problem> {
        let (root, shown) = (self.root(), Path::new(&self.given));
        if !["manifests", "metadata"].iter().any(|folder| root.join(folder).is_dir()) {
            return Err(Problem::usage(format!("{} is not a bundle", self.given))
                .next("Name the folder or image that holds manifests/ and metadata/."));
        }
        Ok(Contents::read(root, shown))
    }
}

#[test]
fn a_mistyped_path_is_not_taken_for_an_image() {
    assert!(
        ["example.com/shop:1", "localhost:5000/a/b@sha256:00", "localhost/a:1"].into_iter().all(is_image)
    );
    assert!(!["configs", "shop/configs", "./a/b:1", "v4.20/configs", "/a.b/c:1"].into_iter().any(is_image));
}
