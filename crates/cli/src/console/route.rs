//! The console's addresses. They are meant to be kept and passed on, so they do not change.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use axum::http::Uri;
use muster_api::Key;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Fleet(Query),
    Cluster(String),
    Rollouts,
    Rollout(Key),
    Placements,
    Placement(Key, Query),
    Catalogs,
    Catalog(String),
    /// A catalog, and one of its packages.
    Package(String, String),
    /// The diagnoser on everything in the kubeconfig's cluster.
    Why,
    Explain,
    Unknown,
}

/// The parameters that have a value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.0.insert(name.into(), value.into());
        self.0.retain(|_, value| !value.is_empty());
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Route {
    pub fn parse(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query = pairs
            .fold(Query::default(), |query, (name, value)| query.with(&name, value.trim()))
            .with("token", "");
        let segments = uri.path().split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<_> =
            segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        match segments.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
            [] => Self::Fleet(query),
            ["clusters", name] => Self::Cluster(name.into()),
            ["rollouts"] => Self::Rollouts,
            ["rollouts", namespace, name] => Self::Rollout(Key::new(namespace, name)),
            ["placements"] => Self::Placements,
            ["placements", namespace, name] => Self::Placement(Key::new(namespace, name), query),
            ["catalogs"] => Self::Catalogs,
            ["catalogs", name] => Self::Catalog(name.into()),
            ["catalogs", name, package] => Self::Package(name.into(), package.into()),
            ["why"] => Self::Why,
            ["explain"] => Self::Explain,
            _ => Self::Unknown,
        }
    }

    /// The one cluster that the page is about, if it is.
    pub fn cluster(&self) -> Option<&str> {
        if let Self::Cluster(name) = self { Some(name) } else { None }
    }

    /// The entry of the menu that it is under.
    pub fn section(&self) -> Self {
        match self {
            Self::Fleet(_) | Self::Cluster(_) | Self::Why => Self::Fleet(Query::default()),
            Self::Rollout(_) => Self::Rollouts,
            Self::Placement(..) => Self::Placements,
            Self::Catalog(_) | Self::Package(..) => Self::Catalogs,
            other => other.clone(),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<&str> = match self {
            Self::Fleet(_) | Self::Unknown => vec![""],
            Self::Cluster(name) => vec!["clusters", name],
            Self::Rollouts => vec!["rollouts"],
            Self::Rollout(key) => vec!["rollouts", &key.namespace, &key.name],
            Self::Placements => vec!["placements"],
            Self::Placement(key, _) => vec!["placements", &key.namespace, &key.name],
            Self::Catalogs => vec!["catalogs"],
            Self::Catalog(name) => vec!["catalogs", name],
            Self::Package(name, package) => vec!["catalogs", name, package],
            Self::Why => vec!["why"],
            Self::Explain => vec!["explain"],
        };
        segments.iter().try_for_each(|segment| write!(f, "/{}", utf8_percent_encode(segment, ESCAPED)))?;
        if let Self::Fleet(query) | Self::Placement(_, query) = self
            && !query.is_empty()
        {
            f.write_char('?')?;
            f.write_str(&form_urlencoded::Serializer::new(String::new()).extend_pairs(&query.0).finish())?;
        }
        Ok(())
    }
}

#[test]
fn an_address_leads_back_to_its_page_whatever_the_names() {
    let (odd, key) = ("a/b?c=<d>&\"é #%", Key::new("shop", "web.part-2"));
    let query = Query::default().with("q", odd).with("label", "env=prod,tier!=a");
    for route in [
        Route::Fleet(Query::default()),
        Route::Fleet(query.clone()),
        Route::Cluster(odd.into()),
        Route::Rollout(key.clone()),
        Route::Placement(key.clone(), query),
        Route::Package(odd.into(), odd.into()),
    ] {
        assert_eq!(Route::parse(&route.to_string().parse().unwrap()), route);
    }
    assert_eq!(Route::Rollout(key).to_string(), "/rollouts/shop/web.part-2");
    assert_eq!(Route::parse(&"/?token=secret&q=".parse().unwrap()).to_string(), "/");
}
