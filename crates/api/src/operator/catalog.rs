//! ClusterCatalog: an image of a file-based catalog, kept unpacked and served.

use jiff::Timestamp;
use schemars::Schema;

use super::{GROUP, also};
use crate::model::{choice, model};
use crate::{Conditions, Kind, Object, Resource};

pub type ClusterCatalog = Object<ClusterCatalogSpec, ClusterCatalogStatus>;

impl Kind for ClusterCatalog {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1", "ClusterCatalog", "clustercatalogs");
}

const HAS_IMAGE: &str = "has(self.type) && self.type == 'Image' ? has(self.image) : !has(self.image)";
const DIGEST: &str = "self.find('(@.*:)')";
const ENDING: &str = "self.find(':.*$')";

choice! {
    pub enum SourceType { Image }
    pub enum Availability { Unavailable, Available }
}

model! {
    /// Where the catalog comes from, and how it ranks.
    pub struct ClusterCatalogSpec {
        /// Where its content is.
        required source: CatalogSource,
        /// Among catalogs that have a package, the highest priority wins, even with an older version.
        #[schemars(range(min = -2147483648, max = 2147483647))]
        defaulted priority: i32 = 0,
        /// `Unavailable` drops the content and hides the catalog from extensions.
        defaulted availability_mode: Availability = Availability::Available,
    }

    #[schemars(transform = also(HAS_IMAGE, "give image, as type is Image"))]
    pub struct CatalogSource {
        /// Always `Image`.
        required r#type: SourceType,
        /// The image that holds the catalog.
        optional image: ImageSource,
    }

    #[schemars(transform = also(
        "self.ref.find('(@.*:)') != \"\" ? !has(self.pollIntervalMinutes) : true",
        "an image with a digest never changes, so leave pollIntervalMinutes out"
    ))]
    pub struct ImageSource {
        /// A registry, a repository, and a tag or digest.
        #[schemars(length(max = 1000), transform = reference(true))]
        required r#ref: String,
        /// How often to look for a new image under the tag. Without it, never.
        #[schemars(range(min = 1), transform = without_format)]
        optional poll_interval_minutes: Option<i64>,
    }

    /// What is being served.
    pub struct ClusterCatalogStatus {
        /// `Serving`, `Progressing` and `Healthy`. An idle catalog that is fine has `Progressing` true.
        optional conditions: Conditions,
        /// Exactly what was unpacked.
        optional resolved_source: Option<ResolvedSource>,
        /// Where the content is served.
        optional urls: Option<Urls>,
        /// When that content was unpacked.
        optional last_unpacked: Option<Timestamp>,
    }

    #[schemars(transform = also(HAS_IMAGE, "give image, as type is Image"))]
    pub struct ResolvedSource {
        /// Always `Image`.
        required r#type: SourceType,
        /// The image that was unpacked.
        required image: ResolvedImage,
    }

    pub struct ResolvedImage {
        /// The image, by digest.
        #[schemars(length(max = 1000), transform = reference(false))]
        required r#ref: String,
    }

    pub struct Urls {
        /// Followed by `/api/v1/all` or `/api/v1/metas`.
        #[schemars(length(max = 525), transform = also("isURL(self)", "give a URL"), transform = also(
            "isURL(self) ? (url(self).getScheme() == \"http\" || url(self).getScheme() == \"https\") : true",
            "use http or https"
        ))]
        required base: String,
    }
}

fn reference(tag_allowed: bool) -> impl FnMut(&mut Schema) {
    let (label, name) =
        ("([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9-]*[a-zA-Z0-9])", r"\\/[a-z0-9]+((([._]|__|[-]*)[a-z0-9]+)+)?");
    let of_tag = |test: &str| format!(r#"{DIGEST} == "" ? ({ENDING} != "" ? {ENDING}.{test} : true) : true"#);
    let of_digest = |test: String| format!(r#"{DIGEST} != "" ? {test} : true"#);
    let mut rules = vec![
        (
            format!(r"self.matches('^{label}((\\.{label})+)?(:[0-9]+)?\\b')"),
            "start with the registry's host name",
        ),
        (
            format!(r#"self.find('({name}(({name})+)?)') != """#),
            "name a repository, in lower case, after the host",
        ),
    ];
    if tag_allowed {
        rules.extend([
            (format!(r#"{DIGEST} != "" || {ENDING} != """#), "end with :TAG or @DIGEST"),
            (of_tag("substring(1).size() <= 127"), "a tag has at most 127 characters"),
            (
                of_tag(r"matches(':[\\w][\\w.-]*$')"),
                "a tag has letters, digits and _, and after its start also . and -",
            ),
        ]);
    } else {
        rules.push((format!(r#"{DIGEST} != """#), "end with @DIGEST"));
    }
    let algorithm = "(@[A-Za-z][A-Za-z0-9]*([-_+.][A-Za-z][A-Za-z0-9]*)*[:])";
    rules.extend([
        (
            of_digest(format!("{DIGEST}.matches('{algorithm}')")),
            "a digest starts with its algorithm, such as sha256",
        ),
        (of_digest(format!("{ENDING}.substring(1).size() >= 32")), "a digest has at least 32 digits"),
        (of_digest(format!("{ENDING}.matches(':[0-9A-Fa-f]*$')")), "a digest is hexadecimal"),
    ]);
    move |schema| rules.iter().for_each(|(rule, message)| also(rule.as_str(), message)(schema))
}

fn without_format(schema: &mut Schema) {
    schema.remove("format");
}
