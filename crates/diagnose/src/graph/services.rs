//! Services: what stands behind one, and which one an address belongs to.

use super::{Graph, Lookup};
use crate::snapshot::{Fields, Object};
use crate::{Subject, Want};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backends {
    Ready,
    NoneReady,
    None,
    NotCollected,
}

impl<'a> Graph<'a> {
    pub fn pods_behind(&self, service: &Object) -> Vec<&'a Object> {
        let (mut pods, _) = self.selected("Pod", &service.id.namespace, service.at("spec.selector"));
        if pods.is_empty() {
            pods = self.pods_named_like(&service.id.name, &service.id.namespace);
        }
        pods.retain(|pod| pod.text("status.phase") != "Succeeded");
        pods
    }

    /// A paste has pods more often than their Service, and rows have no labels, so only the names can tell.
    pub fn pods_named_like(&self, service: &str, namespace: &str) -> Vec<&'a Object> {
        let stem = service.trim_end_matches("-service").trim_end_matches("-svc");
        let pods = self.is_paste().then(|| self.held("Pod", namespace)).into_iter().flatten();
        pods.filter(|pod| !stem.is_empty() && pod.family() == stem).collect()
    }

    pub fn backends(&self, service: &Object) -> Backends {
        let Subject { namespace, name, .. } = &service.id;
        if service.text("spec.type") == "ExternalName" {
            return Backends::NotCollected;
        }
        let judge = |mut ready: Vec<bool>| match ready.pop() {
            None => Backends::None,
            Some(last) if last || ready.contains(&true) => Backends::Ready,
            Some(_) => Backends::NoneReady,
        };
        let (pods, complete) = self.selected("Pod", namespace, service.at("spec.selector"));
        if complete || !pods.is_empty() {
            return judge(pods.iter().map(|pod| pod.holds("Ready") == Some(true)).collect());
        }
        let slices = self.labelled("EndpointSlice", namespace, "kubernetes.io/service-name", name);
        if !slices.is_empty() {
            let endpoints = slices.iter().flat_map(|slice| slice.items("endpoints"));
            return judge(endpoints.map(|endpoint| *endpoint.at("conditions.ready") != false).collect());
        }
        match self.held("Endpoints", namespace).find(|endpoints| endpoints.id.name == *name) {
            Some(endpoints) => {
                judge(endpoints.items("subsets").iter().map(|set| set.has("addresses")).collect())
            }
            None => Backends::NotCollected,
        }
    }

    /// The Service or pod that a client in `namespace` reaches at `host`.
    pub fn at_address(&self, host: &str, namespace: &str) -> Lookup<'a> {
        if host.parse::<std::net::IpAddr>().is_ok() {
            let has_address = |object: &&Object| object.text("spec.clusterIP") == host;
            let service = self.list("Service", namespace).find(has_address);
            // The rest of the cluster is read only once the client's own namespace has been.
            if service.is_none() && self.snapshot.covers(&Want::all("Service", namespace)) {
                self.want(Want::all("Service", ""));
            }
            let service = service.or_else(|| self.held("Service", "").find(has_address));
            let pod = || {
                self.held("Pod", "")
                    .find(|pod| pod.text("status.podIP") == host && *pod.at("spec.hostNetwork") != true)
            };
            return service.or_else(pod).map_or(Lookup::NotCollected, Lookup::Found);
        }
        let labels: Vec<_> = host.trim_end_matches('.').split('.').collect();
        let names = &labels[..labels.iter().position(|label| *label == "svc").unwrap_or(labels.len())];
        match (names, names.len() < labels.len()) {
            ([name], _) if *name != "localhost" && (!namespace.is_empty() || self.is_paste()) => {
                self.get("Service", namespace, name)
            }
            ([.., name, namespace], true) => self.get("Service", namespace, name),
            // `name.namespace` and `pod.name` look like any other host, so their absence proves nothing.
            ([first, second], false) => {
                let found = self
                    .get("Service", second, first)
                    .found()
                    .or_else(|| self.get("Service", namespace, second).found());
                found.map_or(Lookup::NotCollected, Lookup::Found)
            }
            _ => Lookup::NotCollected,
        }
    }
}
