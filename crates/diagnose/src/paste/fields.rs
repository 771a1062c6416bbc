//! Lines of the form `key: value`, in YAML, JSON or `describe` output: where a block of them starts and ends.

use std::ops::Range;

use super::lines::Line;
use super::{command, events, rows};
use crate::text::log;

/// The keys that the outline reads or must know to pass over, as YAML spells them.
const YAML: &[&str] = &[
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "finalizers",
    "ownerReferences",
    "generation",
    "resourceVersion",
    "uid",
    "spec",
    "status",
    "items",
    "conditions",
    "type",
    "reason",
    "message",
    "phase",
    "lastTransitionTime",
    "lastUpdateTime",
    "lastProbeTime",
    "lastHeartbeatTime",
    "observedGeneration",
    "containers",
    "initContainers",
    "containerStatuses",
    "initContainerStatuses",
    "containerID",
    "image",
    "imageID",
    "imagePullPolicy",
    "imagePullSecrets",
    "command",
    "args",
    "env",
    "ports",
    "containerPort",
    "hostPort",
    "hostNetwork",
    "resources",
    "limits",
    "requests",
    "cpu",
    "memory",
    "state",
    "lastState",
    "waiting",
    "running",
    "terminated",
    "exitCode",
    "startedAt",
    "finishedAt",
    "ready",
    "restartCount",
    "started",
    "volumes",
    "volumeMounts",
    "claimName",
    "nodeName",
    "nodeSelector",
    "tolerations",
    "taints",
    "storageClassName",
    "resourceStatus",
    "manifests",
    "resourceMeta",
    "ordinal",
    "hubAcceptsClient",
    "connectionState",
    "lastObservedState",
    "bundleLookups",
    "requirementStatus",
    "qosClass",
    "startTime",
    "hostIP",
    "podIP",
    "replicas",
    "selector",
];
/// As `describe` spells them.
const DESCRIBED: &[&str] = &[
    "Name",
    "Namespace",
    "Priority",
    "Service Account",
    "Node",
    "Start Time",
    "Labels",
    "Annotations",
    "Status",
    "IP",
    "IPs",
    "Controlled By",
    "Containers",
    "Init Containers",
    "Container ID",
    "Image",
    "Image ID",
    "Port",
    "Ports",
    "Host Port",
    "Host Ports",
    "Command",
    "Args",
    "State",
    "Last State",
    "Reason",
    "Message",
    "Exit Code",
    "Started",
    "Finished",
    "Ready",
    "Restart Count",
    "Limits",
    "Requests",
    "Liveness",
    "Readiness",
    "Startup",
    "Environment",
    "Environment Variables from",
    "Mounts",
    "Conditions",
    "Volumes",
    "ClaimName",
    "QoS Class",
    "Node-Selectors",
    "Tolerations",
    "Events",
    "API Version",
    "Kind",
    "Metadata",
    "Spec",
    "Type",
    "Phase",
    "Last Transition Time",
    "Last Update Time",
    "Last Probe Time",
    "Observed Generation",
    "Deletion Timestamp",
    "Creation Timestamp",
    "Finalizers",
    "Replicas",
    "Selector",
    "StrategyType",
    "Pod Template",
    "Pods Status",
    "Pods Statuses",
    "Completions",
    "StorageClass",
    "Roles",
    "Taints",
    "Unschedulable",
    "Endpoints",
    "Resource Status",
    "Resource Meta",
    "Hub Accepts Client",
    "Connection State",
    "Last Observed State",
    "Desired Number of Nodes Scheduled",
    "Owner References",
    "Managed Fields",
];

pub struct Field<'l> {
    /// Of the key, past any dash.
    pub indent: usize,
    pub dash: bool,
    pub written: &'l str,
    /// In lower case and without spaces, which makes both spellings one.
    pub key: String,
    pub value: &'l str,
}

impl<'l> Field<'l> {
    pub fn read(line: &'l str) -> Option<Self> {
        let [lead, dash, written, value] =
            re!(r#"^(\s*)(-\s+)?(?:\{\s*)?"?([A-Za-z][\w./-]*(?: [\w.-]+){0,6})"?:(?:\s+(.*))?$"#)
                .groups(line.trim_end())?;
        let key =
            written.chars().filter(|c| !matches!(c, ' ' | '-')).map(|c| c.to_ascii_lowercase()).collect();
        Some(Self { indent: lead.len() + dash.len(), dash: !dash.is_empty(), written, key, value })
    }

    pub fn is_known(&self) -> bool {
        YAML.contains(&self.written) || DESCRIBED.contains(&self.written)
    }

    pub fn is_described(&self) -> bool {
        self.written.starts_with(char::is_uppercase)
    }
}

/// Where known keys stand in a line that has many.
pub fn keys_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(':').filter(|(at, _)| text[at + 1..].chars().next().is_none_or(char::is_whitespace)).filter_map(|(at, _)| {
        let before = &text[..at];
        let alone = |key: &&&str| before.strip_suffix(**key).is_some_and(|rest| rest.is_empty() || rest.ends_with(char::is_whitespace));
        let key = YAML.iter().chain(DESCRIBED).filter(alone).max_by_key(|key| key.len())?;
        // Messages use some of the same words.
        let phrase = re!(r"(?:\b(?:with|and|Server|server|Bundle unpacking failed\.|unexpected|pull|unpack|on|the|for|of|to|exit|incomplete|unready|HTTP|response)|[,(]) $");
        let start = at - key.len();
        (!phrase.is_match(&before[before.floor_char_boundary(start.saturating_sub(30))..start])).then_some(start..at)
    })
}

pub fn starts_object(line: &str) -> bool {
    line.starts_with("apiVersion: ")
        || line.starts_with("Name:  ")
        || line == "Events:"
        || events::is_row(line)
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The rest of an event's message, wrapped to the margin.
fn ends_an_event(before: &str, line: &str) -> bool {
    before.len() >= 70 && events::is_row(before) && !line.trim_start().starts_with(char::is_uppercase)
}

/// How many lines the block that starts here has. 0 if none starts here.
pub fn extent(lines: &[Line]) -> usize {
    let first = lines[0].text.as_str();
    let opens_json = re!(
        r#"^\s*(?:\[\s*)?(?:\{\s*)?$|^\s*\[?\s*\{\s*"(?:apiVersion|kind|conditions|lastTransitionTime|lastProbeTime|metadata|name|type|status|waiting|terminated)""#
    );
    let starts = match Field::read(first) {
        // A lone `Error: …` or `Status: 500` is a message.
        Some(field) => field.is_known() && !log::is_record(first),
        None => {
            events::is_row(first)
                || !first.trim().is_empty()
                    && opens_json.is_match(first)
                    && !(log::is_record(first) && !first.contains("\"type\"") && !first.contains("\"kind\""))
        }
    };
    if !starts {
        return 0;
    }
    let (base, described) = (indent(first), Field::read(first).is_none_or(|field| field.is_described()));
    let (mut length, mut in_message, mut after_blank) =
        (1, Field::read(first).is_some_and(|field| field.key == "message"), false);
    for (line, number) in lines.iter().zip(1..).skip(1) {
        let text = line.text.as_str();
        if text.trim().is_empty() && !line.is_fence {
            after_blank = true;
            continue;
        }
        let (field, deeper) = (Field::read(text), indent(text) > base);
        let known_soon = || {
            lines[number..]
                .iter()
                .take(if in_message { 24 } else { 8 })
                .take_while(|next| !next.is_fence && !next.text.trim().is_empty())
                .any(|next| Field::read(&next.text).is_some_and(|it| it.is_known()))
        };
        let belongs = match &field {
            _ if line.is_fence || command::read(text.trim()).is_some() && !in_message || text.trim_start().starts_with("NAME") && !deeper || rows::is_pod(text) => false,
            Some(field) if field.is_known() => true,
            _ if events::is_row(text) || text.trim() == "---" => true,
            _ if after_blank || log::is_record(text) && !(deeper && in_message) => false,
            _ if deeper || re!(r"^\s*(?:[\]}],?$|- |-+(?:\s+-+)*$|Type\s+(?:Status|Reason)|[A-Z]\w+\s+(?:True|False|Unknown)\b)").is_match(text) => true,
            Some(field) => !re!(r"(?i)^(?:error|warning|fatal|panic)").is_match(field.written) && (known_soon() || !described && !field.is_described() && !field.written.contains(' ')),
            None => known_soon() || ends_an_event(&lines[number - 2].text, text),
        };
        if !belongs {
            break;
        }
        in_message = field.filter(Field::is_known).map_or(in_message, |field| field.key == "message");
        (length, after_blank) = (number, false);
    }
    length
}
