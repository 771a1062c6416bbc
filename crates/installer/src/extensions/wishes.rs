//! What an extension's annotations ask for. A value that is not understood is refused, never guessed at.

use muster_api::Meta;
use muster_api::operator::names::annotation::{CHECK_IMAGES, CRDS, CREATE_NAMESPACE, DEPENDENCIES, RETRY};

use crate::trouble::{INVALID_CONFIGURATION, Stage, Trouble};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dependencies {
    Require,
    Install,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crds {
    KeepUsed,
    Keep,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wishes {
    pub dependencies: Dependencies,
    pub check_images: Option<bool>,
    pub create_namespace: bool,
    pub retry: String,
}

const TRUTH: [(&str, bool); 2] = [("true", true), ("false", false)];

impl Wishes {
    pub fn of(meta: &Meta) -> Result<Self, Trouble> {
        use Dependencies::{Ignore, Install, Require};
        crds(meta)?;
        Ok(Self {
            dependencies: one_of(
                meta,
                DEPENDENCIES,
                &[("require", Require), ("install", Install), ("ignore", Ignore)],
            )?
            .unwrap_or(Require),
            check_images: one_of(meta, CHECK_IMAGES, &TRUTH)?,
            create_namespace: one_of(meta, CREATE_NAMESPACE, &TRUTH)?.unwrap_or(false),
            retry: meta.annotation(RETRY).unwrap_or_default().into(),
        })
    }
}

pub fn crds(meta: &Meta) -> Result<Crds, Trouble> {
    Ok(one_of(meta, CRDS, &[("keep-used", Crds::KeepUsed), ("keep", Crds::Keep), ("delete", Crds::Delete)])?
        .unwrap_or(Crds::KeepUsed))
}

fn one_of<T: Copy>(meta: &Meta, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Trouble> {
    let Some(given) = meta.annotation(key) else { return Ok(None) };
    let found = choices.iter().find(|(word, _)| *word == given).map(|(_, choice)| Some(*choice));
    found.ok_or_else(|| {
        let words = muster_catalog::listed(choices.iter().map(|(word, _)| word));
        Trouble::new(INVALID_CONFIGURATION, format!("the annotation {key} is {given:?}; use one of {words}"))
            .at(Stage::Resolving)
    })
}
