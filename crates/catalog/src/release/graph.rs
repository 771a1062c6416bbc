//! An update graph in Cincinnati's format: releases, and edges between their positions.

use std::collections::BTreeMap;

use muster_api::release::version::Release;
use serde::Deserialize;
use serde_json::Value;

use crate::{Version, text};

const CHANNELS: &str = "io.openshift.upgrades.graph.release.channels";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Graph {
    nodes: Vec<Node>,
    edges: Option<Vec<[usize; 2]>>,
    conditional_edges: Option<Vec<Conditional>>,
}

#[derive(Debug, Deserialize)]
struct Node {
    version: String,
    payload: String,
    metadata: Option<BTreeMap<String, Value>>,
}

#[derive(Debug, Deserialize)]
struct Conditional {
    edges: Vec<Ends>,
    risks: Vec<Value>,
}

#[derive(Debug, Deserialize)]
struct Ends {
    from: String,
    to: String,
}

impl Node {
    fn release(&self) -> Release {
        let note = |key| self.metadata.as_ref().and_then(|all| all.get(key)).map_or("", text);
        let mut channels: Vec<_> = note(CHANNELS).split(',').map(|name| name.trim().to_owned()).collect();
        channels.retain(|name| !name.is_empty());
        channels.sort();
        channels.dedup();
        let (version, image, url) = (self.version.clone(), self.payload.clone(), note("url").into());
        Release { version, image, url, channels, ..Release::default() }
    }
}

impl Graph {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // The parser's own words would quote whatever the server sent.
        let graph: Self = serde_json::from_slice(json).map_err(|error| {
            format!("it is not JSON with nodes and edges (line {}, column {})", error.line(), error.column())
        })?;
        match graph.edges.iter().flatten().flatten().find(|end| **end >= graph.nodes.len()) {
            Some(end) => Err(format!("an edge leads to node {end}, and it has {}", graph.nodes.len())),
            None => Ok(graph),
        }
    }

    pub fn release(&self, version: &str) -> Option<Release> {
        self.nodes.iter().find(|node| node.version == version).map(Node::release)
    }

    /// Newest first. A plain file holds every channel, so a release that names others is left out.
    pub fn updates(&self, from: &str, channel: &str) -> Vec<Release> {
        let edges = self.edges.iter().flatten().filter(|[start, _]| self.nodes[*start].version == from);
        let mut found: Vec<_> = edges.map(|[_, end]| self.nodes[*end].release()).collect();
        found.retain(|it| {
            channel.is_empty() || it.channels.is_empty() || it.channels.iter().any(|own| own == channel)
        });
        found.retain(|it| self.risks(from, &it.version).is_empty());
        found.sort_by_cached_key(|it| std::cmp::Reverse(it.version.parse::<Version>().ok()));
        found.dedup();
        found
    }

    /// What is known to go wrong on this edge, for some clusters.
    pub fn risks(&self, from: &str, to: &str) -> Vec<String> {
        let concerns = |it: &&Conditional| it.edges.iter().any(|ends| ends.from == from && ends.to == to);
        let risks = self.conditional_edges.iter().flatten().filter(concerns).flat_map(|it| &it.risks);
        risks.map(|risk| format!("{:.100} ({:.300})", text(&risk["name"]), text(&risk["message"]))).collect()
    }
}
