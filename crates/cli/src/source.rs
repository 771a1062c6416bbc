//! A SOURCE on the command line: where a catalog's or a bundle's files are.

use std::path::PathBuf;

use muster_catalog::bundle::Contents;
use muster_catalog::read::Malformed;
use muster_catalog::{Catalog, read};

use crate::problem::Problem;

pub struct Source {
    pub root: PathBuf,
    /// What its files are called in messages.
    pub shown: PathBuf,
}

impl Source {
    pub async fn open(given: &str) -> Result<Self, Problem> {
        let root = PathBuf::from(given);
        if !root.exists() {
            return Err(Problem::usage(format!("{given}: no such directory")).next("Check the path."));
        }
        Ok(Self { shown: root.clone(), root })
    }

    pub fn catalog(&self) -> Result<Catalog, Problem> {
        let catalog = read::catalog(&self.root, &self.shown).map_err(Problem::usage)?;
        if catalog.packages.is_empty() {
            return Err(Problem::usage(format!("{} holds no packages", self.shown.display()))
                .next("Name the folder of a file-based catalog, which is often called configs."));
        }
        Ok(catalog)
    }

    /// The outer error is for what is no bundle at all.
    pub fn bundle(&self) -> Result<Result<Contents, Malformed>, Problem> {
        if !["manifests", "metadata"].iter().any(|folder| self.root.join(folder).is_dir()) {
            return Err(Problem::usage(format!("{} is not a bundle", self.shown.display()))
                .next("Name the folder that holds manifests/ and metadata/."));
        }
        Ok(Contents::read(&self.root, &self.shown))
    }
}
