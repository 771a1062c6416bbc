//! From a bundle's image to objects that have passed every check. Nothing of the operator changes here.

use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use muster_api::Object;
use muster_api::builtin::NODE;
use muster_api::operator::names::annotation::CHECK_IMAGES;
use muster_api::operator::names::label::{OWNER_KIND, OWNER_NAME};
use muster_catalog::bundle::{self, Certificates, Config, Contents, Endpoint, Refusal, Rendered};
use muster_catalog::{listed, text};
use muster_registry::{Check, Puller, Reference};
use muster_runtime::Scope;
use serde_json::{Value, json};

use super::choice::{Wanted, stamp};
use super::record::Release;
use super::wishes::{Dependencies, Wishes};
use super::{Round, adoption};
use crate::catalogs::Offer;
use crate::trouble::{INVALID_CONFIGURATION, Stage, Trouble};

/// A registry that takes longer to say whether it has an image is left for the nodes to ask.
const IMAGE_PATIENCE: Duration = Duration::from_secs(5);

fn malformed(fault: impl ToString) -> Trouble {
    Trouble::new("BundleInvalid", fault).at(Stage::Loading)
}

impl Round<'_> {
    /// The release has no chunks yet.
    pub async fn prepare(
        &self,
        wanted: &Wanted,
        wishes: &Wishes,
        offers: &[Offer],
    ) -> Result<(Release, Vec<Value>), Trouble> {
        let (spec, mut chosen) = (&self.extension.spec, wanted.bundle.clone());
        let config = Config::parse(spec.inline_config())
            .map_err(|cause| Trouble::new(INVALID_CONFIGURATION, cause))?;
        if chosen.image.is_empty() {
            return Err(malformed(format!(
                "the catalog gives no image for {}; choose another version",
                chosen.name
            )));
        }
        let puller = self.all.images.puller(&wanted.access).await?;
        let (image, name) = (puller.unpack(&Reference::parse(&chosen.image)?).await?, chosen.name.clone());
        let read = move || {
            let image = image;
            Contents::read(&image.dir, Path::new(&name))
        };
        let contents = tokio::task::spawn_blocking(read).await.map_err(malformed)?.map_err(malformed)?;
        if let Some(fault) = contents.misfit().filter(|_| !wanted.adopting) {
            return Err(malformed(fault));
        }

        // A catalog that was written by hand may leave out what the bundle itself declares.
        let checks_dependencies = wishes.dependencies != Dependencies::Ignore && !wanted.adopting;
        match &contents.properties {
            Ok(own) => chosen
                .properties
                .extend(own.iter().filter(|one| !wanted.bundle.properties.contains(one)).cloned()),
            Err(fault) if checks_dependencies => return Err(malformed(fault)),
            Err(_) => {}
        }
        let mut options = bundle::Options {
            namespace: spec.namespace.clone(),
            config,
            certificates: self.all.options.certificates,
        };
        let mut rendered = render(&contents, &options)?;
        if let Some(endpoint) = rendered.endpoints.first()
            && let Some(issuer) = adoption::issuer(self.all.client, endpoint).await?
        {
            options.certificates = issuer;
            rendered = render(&contents, &options)?;
        }
        let endpoints =
            if options.certificates == Certificates::Builtin { rendered.endpoints } else { Vec::new() };
        let mut objects =
            finish(rendered.objects, &endpoints, &self.extension.metadata.name, &spec.namespace);

        if wishes.check_images.unwrap_or(self.all.options.check_images) && !wanted.adopting {
            self.check_images(&puller, &objects).await?;
        }
        self.check_ground(wishes).await?;
        if checks_dependencies {
            self.meet_dependencies(&chosen, wishes, offers).await?;
        }
        self.preflight(&mut objects).await?;
        Ok((Release { stamp: stamp(spec, &chosen), bundle: chosen, endpoints, chunks: Vec::new() }, objects))
    }

    /// Only a definite answer blocks: nodes may have credentials and mirrors that this process lacks.
    async fn check_images(&self, puller: &Puller, objects: &[Value]) -> Result<(), Trouble> {
        let nodes: Vec<Object> = self.all.client.list(&Scope::all(NODE).metadata_only()).await?;
        let machines: std::collections::BTreeSet<_> =
            nodes.iter().filter_map(|node| node.metadata.label("kubernetes.io/arch")).collect();
        let check = async |image: &str| match tokio::time::timeout(IMAGE_PATIENCE, puller.check(image, &[]))
            .await
        {
            Ok(Check::Unusable(error)) => Some(Trouble::from(error)),
            Ok(Check::Found { platforms, .. }) => {
                let runs = platforms.iter().any(|platform| machines.contains(platform.architecture.as_str()));
                let message = format!(
                    "image-wrong-architecture: {image} is built for {}, and the nodes are {}",
                    listed(&platforms),
                    listed(&machines)
                );
                (!runs && !platforms.is_empty() && !machines.is_empty())
                    .then(|| Trouble::new("ImageWrongArchitecture", message))
            }
            Ok(Check::NotChecked(_)) | Err(_) => {
                tracing::info!(
                    "extension {}: the image {image} could not be checked",
                    self.extension.metadata.name
                );
                None
            }
        };
        let Some(trouble) =
            join_all(bundle::images(objects).into_iter().map(check)).await.into_iter().flatten().next()
        else {
            return Ok(());
        };
        let message = format!(
            "{}. This is the operator's own image; to go ahead regardless, set the annotation {CHECK_IMAGES}=false",
            trouble.message
        );
        Err(Trouble::new(&trouble.cause, message))
    }
}

fn render(contents: &Contents, options: &bundle::Options) -> Result<Rendered, Trouble> {
    bundle::render(contents, options).map_err(|refusal| match refusal {
        Refusal::Misconfigured(cause) => {
            Trouble::new(INVALID_CONFIGURATION, format!("invalid configuration: watchNamespace: {cause}"))
        }
        Refusal::Unsupported(_) => {
            Trouble::new("BundleUnsupported", format!("unsupported bundle: {refusal}")).at(Stage::Loading)
        }
    })
}

/// Adds an empty Secret for each certificate and the owner's labels, and puts the objects in order.
fn finish(mut rendered: Vec<Value>, endpoints: &[Endpoint], owner: &str, namespace: &str) -> Vec<Value> {
    rendered.extend(endpoints.iter().map(|endpoint| {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": endpoint.secret},
               "type": "kubernetes.io/tls", "data": {"tls.crt": "", "tls.key": ""}})
    }));
    let mut objects = bundle::applicable(rendered);
    for object in &mut objects {
        let meta = &mut object["metadata"];
        for field in ["labels", "annotations"] {
            meta.as_object_mut()
                .filter(|meta| meta.get(field).is_some_and(|value| !value.is_object()))
                .map(|meta| meta.remove(field));
        }
        (meta["labels"][OWNER_KIND], meta["labels"][OWNER_NAME]) = ("ClusterExtension".into(), owner.into());
        // The engine takes it off again if the kind is cluster-scoped.
        if text(&meta["namespace"]).is_empty() {
            meta["namespace"] = namespace.into();
        }
        // Kubernetes fills these in, and they would be fought over.
        object
            .as_object_mut()
            .filter(|fields| fields.contains_key("aggregationRule"))
            .map(|fields| fields.remove("rules"));
    }
    objects.sort_by_key(|object| {
        muster_fleet::apply::rank(
            muster_api::Resource::split_api_version(text(&object["apiVersion"])).0,
            text(&object["kind"]),
        )
    });
    objects
}
