//! Makes, repairs and removes a member's account and bindings.

use muster_api::addon::names::{MANAGER_ACCOUNT, label};
use muster_api::names::place::HUB_NAMESPACE;
use muster_api::{Key, Object};
use muster_fleet::addon::grants::{Grant, Held, KINDS};
use muster_runtime::{Cache, Error, Request, Result};

use super::Controller;
use super::install::manager;

impl Controller<'_> {
    /// Makes the member's grants for tokens, or its others, the wanted ones. Returns the first refusal.
    pub(super) async fn grant(
        &self,
        member: &Key,
        for_tokens: bool,
        wanted: &[Grant],
    ) -> Result<Option<String>> {
        let mut refusal = None;
        for (kind, cache) in KINDS.iter().zip(&self.grants) {
            let wanted: Vec<_> = wanted.iter().filter(|it| it.resource == *kind).collect();
            let mut held = cache.indexed(&member.to_string());
            held.retain(|it| it.for_tokens == for_tokens);
            for surplus in held.iter().filter(|held| !wanted.iter().any(|it| it.is(held))) {
                cache.delete(&surplus.key).await?;
            }
            for grant in wanted {
                let outcome = match held.iter().find(|it| grant.is(it)) {
                    Some(held) if grant.is_intact(held) => Ok(()),
                    Some(held) => repair(cache, grant, &held.key).await,
                    None => self.make(cache, grant).await,
                };
                match outcome {
                    Err(error)
                        if matches!(error, Error::Config { .. })
                            || matches!(error.code(), Some(403 | 404 | 422)) =>
                    {
                        refusal.get_or_insert_with(|| explain(grant, &error));
                        // The rest would be rights to tokens of an account that is someone else's.
                        if for_tokens {
                            return Ok(refusal);
                        }
                    }
                    other => other?,
                }
            }
        }
        Ok(refusal)
    }

    async fn make(&self, cache: &Cache<Held>, grant: &Grant) -> Result<()> {
        let (key, mut object) = (grant.key(), grant.object.clone());
        let create = |object: &_| {
            Request::create(grant.resource, &key.namespace, object).impersonating(&manager(), &[])
        };
        if let Some(other) = &grant.other_name {
            if cache.get(&key)?.is_none() {
                match cache.write(&create(&object)).await {
                    Err(error) if error.is_conflict() => {}
                    done => return done.map(drop),
                }
            }
            object["metadata"]["name"] = other.as_str().into();
            return cache.write(&create(&object)).await.map(drop);
        }
        match self.client.acting_as(&manager()).get::<Object>(grant.resource, &key).await? {
            None => cache.write(&create(&object)).await.map(drop),
            // Upstream's manager made it, for the same purpose.
            Some(found) if found.metadata.label(label::TOKEN_PART).is_some() => {
                repair(cache, grant, &key).await
            }
            Some(_) => Err(Error::Config { what: "that name".into(), cause: "something else has it".into() }),
        }
    }
}

async fn repair(cache: &Cache<Held>, grant: &Grant, key: &Key) -> Result<()> {
    let mut object = grant.object.clone();
    object["metadata"]["name"] = key.name.as_str().into();
    cache.write(&Request::merge(grant.resource, key, &object).impersonating(&manager(), &[])).await.map(drop)
}

fn explain(grant: &Grant, error: &Error) -> String {
    let (role, key) = (&grant.object["roleRef"], grant.key());
    match (role["kind"].as_str(), role["name"].as_str()) {
        (Some(kind), Some(name)) if error.to_string().contains("attempting to grant") => format!(
            "The hub may not hand out {kind} {name}, which has rights that its add-on manager lacks. Allow it with \
             `kubectl create {}binding muster-{name} --{0} {name}{} --serviceaccount {HUB_NAMESPACE}:{MANAGER_ACCOUNT}`",
            kind.to_lowercase(),
            if kind == "Role" { format!(" -n {}", key.namespace) } else { String::new() },
        ),
        _ => format!("The hub cannot make {} {key}: {error}", grant.resource.kind),
    }
}
