//! Finds the bundles to add so that every requirement holds, or says which cannot.
//!
//! A cluster has one version of a package, and what is installed is never changed to make room. The search
//! tries the best candidate first and backs up on a conflict. It reports the first dead end, since that is
//! the one about the versions a person would expect.

use std::cmp::Reverse;
use std::rc::Rc;

use crate::requirement::{Api, Need, PROVIDED_API, Provider, Requirement};
use crate::resolve::Source;
use crate::{Bundle, listed};

/// Bounds on the search, far above any real catalog's needs.
const STEPS: usize = 20_000;
const DEPTH: usize = 200;

/// What is there already.
#[derive(Default)]
pub struct Cluster {
    /// Without the package that is being installed or upgraded.
    pub installed: Vec<Provider>,
    pub served: Vec<Api>,
    /// No cluster was looked at, so an API that no catalog offers is left for it to serve.
    pub unseen: bool,
}

#[derive(Clone, Debug)]
pub struct Addition<'a> {
    pub catalog: &'a str,
    pub bundle: &'a Bundle,
    /// Who needs it, and as what.
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct Solution<'a> {
    /// In the order to install them.
    pub additions: Vec<Addition<'a>>,
    /// APIs that were left to an unseen cluster.
    pub assumed: Vec<Api>,
}

pub fn solve<'a>(root: &Provider, sources: &[Source<'a>], cluster: &Cluster) -> Result<Solution<'a>, String> {
    let mut search =
        Search { sources, cluster, chosen: vec![root.clone()], solution: Solution::default(), steps: 0 };
    search.check_dependants(root)?;
    search.meet(goals(root, None)?, 0).map_err(|cause| {
        if search.steps > STEPS {
            format!("{cause}; other versions were tried, until the search grew too long")
        } else {
            cause
        }
    })?;
    search.solution.additions.reverse();
    Ok(search.solution)
}

#[derive(Clone)]
struct Goal {
    /// Who needs it, from the root on: "a 1.0.0 needs b 2.0.0, which".
    asker: Rc<str>,
    requirement: Requirement,
}

impl Goal {
    fn unmet(&self, cause: &str) -> String {
        let note = Some(&self.requirement.message).filter(|message| !message.is_empty());
        let note = note.map(|message| format!(" (its author says: {message})")).unwrap_or_default();
        format!("{} needs {}, but {cause}{note}", self.asker, self.requirement)
    }

    fn part(&self, requirement: &Requirement) -> Self {
        Self { asker: self.asker.clone(), requirement: requirement.clone() }
    }
}

fn named(provider: &Provider) -> String {
    format!("{} {}", provider.package, provider.version)
}

/// As a stack: the goal to take first is last. Packages go before the APIs that they may bring.
fn goals(provider: &Provider, parent: Option<&Goal>) -> Result<Vec<Goal>, String> {
    let own = named(provider);
    let asker: Rc<str> =
        parent.map_or(own.clone(), |parent| format!("{} needs {own}, which", parent.asker)).into();
    let mut requirements =
        Requirement::among(&provider.properties).map_err(|cause| format!("{own}: {cause}"))?;
    requirements.sort_by_key(|requirement| !matches!(requirement.need, Need::Package(..)));
    Ok(requirements.into_iter().rev().map(|requirement| Goal { asker: asker.clone(), requirement }).collect())
}

struct Search<'s, 'a> {
    sources: &'s [Source<'a>],
    cluster: &'s Cluster,
    /// The root, then each addition.
    chosen: Vec<Provider>,
    solution: Solution<'a>,
    steps: usize,
}

impl<'a> Search<'_, 'a> {
    fn present(&self) -> Vec<&Provider> {
        self.chosen.iter().chain(&self.cluster.installed).collect()
    }

    fn holds(&self, requirement: &Requirement) -> bool {
        requirement.holds(&self.present(), &[&self.cluster.served[..], &self.solution.assumed].concat())
    }

    /// An upgrade must not pull a version from under something that is installed.
    fn check_dependants(&self, root: &Provider) -> Result<(), String> {
        for other in &self.cluster.installed {
            for requirement in Requirement::among(&other.properties).unwrap_or_default() {
                if matches!(&requirement.need, Need::Package(name, _) if *name == root.package)
                    && !self.holds(&requirement)
                {
                    let (other, root) = (named(other), named(root));
                    return Err(format!(
                        "the installed {other} needs {requirement}, which {root} is not; upgrade or remove that first"
                    ));
                }
            }
        }
        Ok(())
    }

    /// On failure, everything is as it was before the call.
    fn meet(&mut self, mut agenda: Vec<Goal>, depth: usize) -> Result<(), String> {
        while let Some(goal) = agenda.pop() {
            match &goal.requirement.need {
                // An absence can only be judged once everything has been chosen.
                Need::None(_) => {}
                _ if self.holds(&goal.requirement) => {}
                _ if depth > DEPTH => return Err(goal.unmet("the dependencies are nested too deeply")),
                Need::All(parts) => agenda.extend(parts.iter().rev().map(|part| goal.part(part))),
                Need::Any(parts) => {
                    let mut causes = Vec::new();
                    for part in parts {
                        self.steps += 1;
                        match self.meet([&agenda[..], &[goal.part(part)]].concat(), depth + 1) {
                            Ok(()) => return Ok(()),
                            Err(cause) if self.steps > STEPS => return Err(cause),
                            Err(cause) => causes.push(cause),
                        }
                    }
                    causes.dedup();
                    return Err(match causes.as_slice() {
                        [same] => same.clone(),
                        _ => goal.unmet(&format!("none of these can be had: {}", causes.join("; "))),
                    });
                }
                _ => return self.add(&goal, agenda, depth),
            }
        }
        self.verify()
    }

    fn verify(&self) -> Result<(), String> {
        for provider in &self.chosen {
            if let Some(goal) = goals(provider, None)?.iter().find(|goal| !self.holds(&goal.requirement)) {
                return Err(goal.unmet("that is installed or needed too"));
            }
        }
        // What is installed may rule a newcomer out.
        let before: Vec<_> = self.cluster.installed.iter().collect();
        for other in &before {
            let broken = |goal: &Goal| {
                goal.requirement.holds(&before, &self.cluster.served) && !self.holds(&goal.requirement)
            };
            if let Some(goal) = goals(other, None).unwrap_or_default().into_iter().find(broken) {
                return Err(format!("the installed {}", goal.unmet("this would install it")));
            }
        }
        Ok(())
    }

    fn add(&mut self, goal: &Goal, agenda: Vec<Goal>, depth: usize) -> Result<(), String> {
        if let Need::Package(name, _) = &goal.requirement.need
            && let Some(cause) = self.taken(name)
        {
            return Err(goal.unmet(&cause));
        }
        let candidates = self.candidates(&goal.requirement);
        if let (true, Need::Api(api)) = (candidates.is_empty() && self.cluster.unseen, &goal.requirement.need)
        {
            self.solution.assumed.push(api.clone());
            return self.meet(agenda, depth + 1).inspect_err(|_| drop(self.solution.assumed.pop()));
        }
        let mut first_cause = None;
        for (catalog, bundle, provider) in candidates {
            self.steps += 1;
            let outcome = match (self.taken(&provider.package), goals(&provider, Some(goal))) {
                (Some(cause), _) => {
                    Err(goal.unmet(&format!("that comes with {}, and {cause}", named(&provider))))
                }
                (_, Err(cause)) => Err(cause),
                (None, Ok(own)) => {
                    let reason = format!("{} needs {}", goal.asker, goal.requirement);
                    self.chosen.push(provider);
                    self.solution.additions.push(Addition { catalog, bundle, reason });
                    self.meet([&agenda[..], &own].concat(), depth + 1).inspect_err(|_| {
                        self.chosen.pop();
                        self.solution.additions.pop();
                    })
                }
            };
            let Err(cause) = outcome else { return Ok(()) };
            first_cause.get_or_insert(cause);
            if self.steps > STEPS {
                break;
            }
        }
        Err(first_cause.unwrap_or_else(|| goal.unmet(&self.lacking(&goal.requirement))))
    }

    /// Why no other version of this package can be added.
    fn taken(&self, package: &str) -> Option<String> {
        if let Some(installed) = self.cluster.installed.iter().find(|other| other.package == package) {
            return Some(format!("{} is installed; change its version first", named(installed)));
        }
        let index = self.chosen.iter().position(|other| other.package == package)?;
        let chosen = named(&self.chosen[index]);
        Some(match index.checked_sub(1) {
            Some(index) => {
                format!("{}, and no one version suits both", self.solution.additions[index].reason)
            }
            None => format!("{chosen} is what was asked for"),
        })
    }

    fn lacking(&self, requirement: &Requirement) -> String {
        let Need::Package(name, _) = &requirement.need else {
            return "neither the cluster nor any catalog provides it; install what does, or add a catalog that has it".into();
        };
        let packages = self.sources.iter().filter_map(|source| source.catalog.packages.get(name));
        match listed(packages.flat_map(|package| package.ranked(&package.bundles)).map(Bundle::shown_version))
        {
            none if none.is_empty() => "no catalog has that package; add one that does".into(),
            versions => format!("the catalogs have only {versions}"),
        }
    }

    /// Best first: not deprecated, of the highest priority, in the default channel, the newest.
    fn candidates(&self, requirement: &Requirement) -> Vec<(&'a str, &'a Bundle, Provider)> {
        let mut found = Vec::new();
        for source in self.sources {
            for package in source.catalog.packages.values() {
                let default = package.channels.iter().find(|channel| channel.name == package.default_channel);
                // Most bundles can be ruled out without decoding all their properties.
                let likely = package.bundles.iter().filter(|bundle| match &requirement.need {
                    Need::Package(name, _) => *name == package.name,
                    Need::Api(api) => {
                        bundle.values_of(PROVIDED_API).any(|value| Api::parse(&value).as_ref() == Ok(api))
                    }
                    _ => true,
                });
                for bundle in likely {
                    if let Some(provider) =
                        Provider::of(bundle).filter(|provider| requirement.holds(&[provider], &[]))
                    {
                        let usual = default.is_some_and(|channel| channel.lists(&bundle.name));
                        let rank =
                            (package.is_deprecated(bundle), Reverse(source.priority), !usual, &package.name);
                        found.push((
                            (rank, Reverse(provider.version.clone())),
                            (source.name, bundle, provider),
                        ));
                    }
                }
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.into_iter().map(|(_, candidate)| candidate).collect()
    }
}

#[cfg(test)]
mod tests;
