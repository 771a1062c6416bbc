//! An object in the making, and what each key adds to it.

use serde_json::{Value, json};

use super::Entry;
use crate::paste::fields::Field;
use crate::snapshot::Fields;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Top,
    /// `spec` or `status`, where a name is some other thing's.
    Body,
    /// Lists and maps whose keys mean something else than they do outside.
    Ignored,
    Owner,
    Containers,
    /// Under `state` or `lastState`.
    State,
    Resources(&'static str),
    Conditions,
    Manifest,
    Volumes,
}

pub struct Draft {
    object: Value,
    indented: bool,
    /// The open sections, each with the indentation of its key.
    open: Vec<(Section, usize)>,
    condition: Value,
    conditions: Vec<Value>,
    /// Spec and status together, until it is known where they end.
    container: Value,
    init: bool,
    /// `state` or `lastState`, and then `waiting`, `running` or `terminated`.
    state: [&'static str; 2],
}

/// Sets the value at a path, making what leads there.
fn set(object: &mut Value, path: &str, value: impl Into<Value>) {
    let place = path.split('.').fold(object, |object, key| {
        if !object.is_object() {
            *object = json!({});
        }
        &mut object[key]
    });
    *place = value.into();
}

fn push(object: &mut Value, path: &str, value: Value) {
    let mut list = path
        .split('.')
        .try_fold(&mut *object, |object, key| object.get_mut(key))
        .map(Value::take)
        .unwrap_or_default();
    match &mut list {
        Value::Array(items) => items.push(value),
        other => *other = json!([value]),
    }
    set(object, path, list);
}

impl Draft {
    pub fn new(indented: bool) -> Self {
        let (object, condition, container) = (json!({}), json!({}), json!({}));
        Self {
            object,
            indented,
            open: Vec::new(),
            condition,
            conditions: Vec::new(),
            container,
            init: false,
            state: ["state", "waiting"],
        }
    }

    fn section(&self) -> Section {
        self.open.last().map_or(Section::Top, |(section, _)| *section)
    }

    fn enter(&mut self, section: Section, field: &Field) {
        if !self.indented {
            self.open.clear();
        }
        self.open.push((section, field.indent));
    }

    /// Returns whether the entry meant anything.
    pub fn take(&mut self, entry: &Entry, next: Option<&Field>) -> bool {
        let field = &entry.field;
        while self.indented && self.open.last().is_some_and(|(_, indent)| field.indent <= *indent) {
            self.open.pop();
        }
        let section = self.section();
        if section == Section::Ignored && self.indented {
            return true;
        }
        let heads_container = field.value.is_empty()
            && !field.is_known()
            && next.is_some_and(|next| matches!(next.written, "Container ID" | "Image"));
        if heads_container {
            self.end_container();
            self.container["name"] = field.written.into();
            return true;
        }
        self.opens(entry)
            || self.of_container(entry, section)
            || self.of_condition(entry, section)
            || self.of_object(entry, section)
            || matches!(section, Section::Ignored | Section::Volumes)
            || field.is_known()
    }

    fn opens(&mut self, entry: &Entry) -> bool {
        let field = &entry.field;
        let section = match field.key.as_str() {
            "metadata" => Section::Top,
            "spec" => Section::Body,
            "status" if entry.word().is_empty() => Section::Body,
            "labels" | "selector" | "nodeselectors" if field.is_described() => {
                let path = match field.key.as_str() {
                    "labels" if !self.object.has("metadata.labels") => "metadata.labels",
                    "selector" => "spec.selector",
                    "nodeselectors" => "spec.nodeSelector",
                    _ => return true,
                };
                let pairs =
                    entry.words().flat_map(|word| word.split(',')).filter_map(|pair| pair.split_once('='));
                set(
                    &mut self.object,
                    path,
                    pairs.map(|(key, value)| (key, Value::from(value))).collect::<Value>(),
                );
                return true;
            }
            "taints" if field.is_described() => {
                let taint = re!(r"([\w./-]+)(?:=([\w.-]*))?:(NoSchedule|NoExecute)");
                for [key, value, effect] in taint.each(&entry.text()) {
                    push(
                        &mut self.object,
                        "spec.taints",
                        json!({"key": key, "value": value, "effect": effect}),
                    );
                }
                set(&mut self.object, "kind", "Node");
                return true;
            }
            "labels"
            | "annotations"
            | "env"
            | "environment"
            | "environmentvariablesfrom"
            | "mounts"
            | "volumemounts"
            | "tolerations"
            | "args"
            | "managedfields"
            | "imagepullsecrets"
            | "taints"
            | "relatedobjects"
            | "history"
            | "cataloghealth"
            | "events" => Section::Ignored,
            "ownerreferences" => Section::Owner,
            "containers" | "initcontainers" | "containerstatuses" | "initcontainerstatuses" => {
                self.end_container();
                self.init = field.key.starts_with("init");
                Section::Containers
            }
            "limits" => Section::Resources("limits"),
            "requests" => Section::Resources("requests"),
            "volumes" => Section::Volumes,
            "resourcemeta" => {
                self.end_condition();
                let conditions = std::mem::take(&mut self.conditions);
                push(&mut self.object, "status.resourceStatus.manifests", json!({"conditions": conditions}));
                Section::Manifest
            }
            "conditions" | "resourcestatus" => {
                self.end_conditions();
                self.table(entry);
                Section::Conditions
            }
            _ => return false,
        };
        self.enter(section, field);
        true
    }

    /// The conditions of built-in kinds, which `describe` prints as a table.
    fn table(&mut self, entry: &Entry) {
        let text = entry.text();
        let row = re!(r"\b([A-Z]\w+)\s+(True|False|Unknown)\b");
        let starts: Vec<_> = row.spans(&text).collect();
        for (index, span) in starts.iter().enumerate() {
            let rest = &text[span.end..starts.get(index + 1).map_or(text.len(), |next| next.start)];
            let [reason, message] =
                re!(r"^\s*(?:\w{3}, [^+-]*[+-]\d{4}\s*)*(\w*)\s*(.*)").groups(rest).unwrap_or_default();
            let [kind, status] = row.groups(&text[span.clone()]).unwrap_or_default();
            self.conditions
                .push(json!({"type": kind, "status": status, "reason": reason, "message": message.trim()}));
        }
    }

    fn of_container(&mut self, entry: &Entry, section: Section) -> bool {
        let (field, word) = (&entry.field, entry.word());
        let phase = |word: &str| {
            ["waiting", "running", "terminated"].into_iter().find(|phase| phase.eq_ignore_ascii_case(word))
        };
        let time = || {
            jiff::fmt::rfc2822::parse(field.value)
                .map_or(word.to_owned(), |time| time.timestamp().to_string())
        };
        let within = matches!(section, Section::Containers | Section::State | Section::Resources(_));
        if field.dash
            && within
            && matches!(field.key.as_str(), "containerid" | "image" | "name" | "command")
            && self.container.has("image")
        {
            self.end_container();
        }
        let state = self.state.join(".");
        let (path, value): (String, Value) = match field.key.as_str() {
            "state" | "laststate" if word.is_empty() || phase(word).is_some() => {
                self.state[0] = if field.key == "state" { "state" } else { "lastState" };
                self.enter(Section::State, field);
                let Some(phase) = phase(word) else { return true };
                self.state[1] = phase;
                (self.state.join("."), json!({}))
            }
            key if word.is_empty() && phase(key).is_some() => {
                self.state[1] = phase(key).unwrap_or_default();
                self.enter(Section::State, field);
                (self.state.join("."), json!({}))
            }
            "reason" if section == Section::State => (format!("{state}.reason"), word.into()),
            "message" if section == Section::State => (format!("{state}.message"), entry.text().into()),
            "exitcode" => (format!("{}.terminated.exitCode", self.state[0]), word.into()),
            "started" | "startedat" if section == Section::State && !matches!(word, "true" | "false") => {
                (format!("{state}.startedAt"), time().into())
            }
            "finished" | "finishedat" => (format!("{state}.finishedAt"), time().into()),
            "ready" if within || field.is_described() && self.container.has("state") => {
                ("ready".into(), word.eq_ignore_ascii_case("true").into())
            }
            "restartcount" => ("restartCount".into(), word.into()),
            "image"
                if !matches!(section, Section::Top | Section::Body)
                    || field.is_described() && !self.object.has("kind") =>
            {
                ("image".into(), word.into())
            }
            "name" if within && !field.is_described() => ("name".into(), word.into()),
            "command" => ("command".into(), entry.words().map(Value::from).collect()),
            "port" | "ports" | "containerport" | "hostport" | "hostports"
                if within || self.container.has("image") =>
            {
                let name = if field.key.starts_with("host") { "hostPort" } else { "containerPort" };
                re!(r"\b([1-9]\d*)(?:/|$)")
                    .each(field.value)
                    .for_each(|[port]| push(&mut self.container, "ports", json!({name: port})));
                return true;
            }
            "liveness" | "readiness" | "startup" => (format!("{}Probe", field.key), probe(field.value)),
            _ => match section {
                Section::Resources(part)
                    if !field.is_described() && word.starts_with(|c: char| c.is_ascii_digit()) =>
                {
                    let mut amounts =
                        self.container.at("resources")[part].as_object().cloned().unwrap_or_default();
                    amounts.insert(field.written.into(), word.into());
                    (format!("resources.{part}"), amounts.into())
                }
                _ => return false,
            },
        };
        set(&mut self.container, &path, value);
        true
    }

    fn of_condition(&mut self, entry: &Entry, section: Section) -> bool {
        let (key, word) = (entry.field.key.as_str(), entry.word());
        let name = match key {
            "lasttransitiontime" => "lastTransitionTime",
            "lastprobetime" | "lastheartbeattime" | "lastupdatetime" | "observedgeneration" | "reason"
            | "message" => key,
            "status"
                if re!(r"(?i)^(?:true|false|unknown)$").is_match(word)
                    && self.object.has("metadata.name")
                        | self.condition.entries("").next().is_some()
                        | (section == Section::Conditions) =>
            {
                key
            }
            "type" if section == Section::Conditions || self.condition.has("status") || entry.field.dash => {
                key
            }
            "phase" if section == Section::Conditions && !self.condition.has("type") => key,
            _ => return false,
        };
        if entry.field.dash || self.condition.has(name) {
            self.end_condition();
        }
        self.condition[name] = if key == "message" { entry.text() } else { word.into() }.into();
        true
    }

    fn of_object(&mut self, entry: &Entry, section: Section) -> bool {
        let (field, word) = (&entry.field, entry.word());
        let (key, kindless) = (field.key.as_str(), !self.object.has("kind"));
        let (path, value): (_, Value) = match key {
            "kind" | "name" | "namespace" if matches!(section, Section::Manifest | Section::Owner) => {
                let list = if section == Section::Owner {
                    "/metadata/ownerReferences"
                } else {
                    "/status/resourceStatus/manifests"
                };
                if section == Section::Owner && !self.object.has("metadata.ownerReferences") {
                    set(&mut self.object, "metadata.ownerReferences", json!([{}]));
                }
                let last = self
                    .object
                    .pointer_mut(list)
                    .and_then(Value::as_array_mut)
                    .and_then(|list| list.last_mut());
                last.into_iter().for_each(|last| {
                    set(
                        last,
                        &if section == Section::Owner { key.into() } else { format!("resourceMeta.{key}") },
                        word,
                    )
                });
                return true;
            }
            "claimname" => {
                push(&mut self.object, "spec.volumes", json!({"persistentVolumeClaim": {"claimName": word}}));
                return true;
            }
            "replicas" if field.value.contains("desired") => {
                let count = |what: &str| {
                    re!(r"(\d+) (\w+)")
                        .each(field.value)
                        .find(|[_, name]| *name == what)
                        .and_then(|[count, _]| count.parse::<i32>().ok())
                };
                set(&mut self.object, "spec.replicas", count("desired"));
                if count("available").is_some() {
                    let status = [
                        ("replicas", "total"),
                        ("updatedReplicas", "updated"),
                        ("availableReplicas", "available"),
                    ];
                    status.iter().for_each(|(name, what)| {
                        set(&mut self.object, &format!("status.{name}"), count(what))
                    });
                }
                (
                    "kind",
                    if count("available").is_some() {
                        "Deployment"
                    } else if count("current").is_some() {
                        "ReplicaSet"
                    } else {
                        "StatefulSet"
                    }
                    .into(),
                )
            }
            "name" | "namespace"
                if matches!(section, Section::Volumes | Section::Conditions | Section::Body) =>
            {
                return true;
            }
            "kind" if kindless => ("kind", word.into()),
            "apiversion" if !self.object.has("apiVersion") => ("apiVersion", word.into()),
            "name" if !self.object.has("metadata.name") && !field.dash => ("metadata.name", word.into()),
            "namespace" if !self.object.has("metadata.namespace") => ("metadata.namespace", word.into()),
            "deletiontimestamp" => ("metadata.deletionTimestamp", word.into()),
            "status" if word == "Terminating" => ("metadata.deletionTimestamp", "unknown".into()),
            "finalizers" if !self.object.has("metadata.finalizers") => (
                "metadata.finalizers",
                entry.words().filter(|name| *name != "kubernetes").map(Value::from).collect(),
            ),
            "status" | "phase" => ("status.phase", word.into()),
            "state" => ("status.state", word.into()),
            "lastobservedstate" => ("status.connectionState.lastObservedState", word.into()),
            "hubacceptsclient" => ("spec.hubAcceptsClient", (word == "true").into()),
            "hostnetwork" => ("spec.hostNetwork", (word == "true").into()),
            "unschedulable" => ("spec.unschedulable", (word == "true").into()),
            "storageclass" | "storageclassname" => ("spec.storageClassName", word.into()),
            "node" | "nodename" => {
                let (node, address) = word.split_once('/').unwrap_or((word, ""));
                set(&mut self.object, "status.hostIP", address);
                ("spec.nodeName", node.into())
            }
            "ip" | "podip" if !word.is_empty() => ("status.podIP", word.into()),
            "controlledby" => {
                let (kind, name) = word.split_once('/').unwrap_or_default();
                ("metadata.ownerReferences", json!([{"kind": kind, "name": name}]))
            }
            "qosclass" if kindless => ("kind", "Pod".into()),
            "roles" if kindless => ("kind", "Node".into()),
            "completions" | "podsstatuses" if kindless => ("kind", "Job".into()),
            "desirednumberofnodesscheduled" => ("kind", "DaemonSet".into()),
            _ => return false,
        };
        if !self.indented && matches!(section, Section::State | Section::Resources(_)) {
            self.open.clear();
        }
        set(&mut self.object, path, value);
        true
    }

    /// Without a type or a status it is no condition, but the object's own phase, reason and message.
    fn end_condition(&mut self) {
        let condition = std::mem::replace(&mut self.condition, json!({}));
        if condition.has("type")
            || condition.has("status")
            || self.object.has("status.message") && !condition.has("phase") && condition.has("message")
        {
            return self.conditions.push(condition);
        }
        for key in ["phase", "reason", "message"].into_iter().filter(|key| condition.has(key)) {
            set(&mut self.object, &format!("status.{key}"), condition[key].clone());
        }
    }

    fn end_conditions(&mut self) {
        self.end_condition();
        std::mem::take(&mut self.conditions)
            .into_iter()
            .for_each(|condition| push(&mut self.object, "status.conditions", condition));
    }

    fn end_container(&mut self) {
        let container = std::mem::replace(&mut self.container, json!({}));
        let lists = if self.init {
            ["spec.initContainers", "status.initContainerStatuses"]
        } else {
            ["spec.containers", "status.containerStatuses"]
        };
        if container.has("state") || container.has("lastState") {
            push(&mut self.object, lists[1], container.clone());
        }
        if ["image", "resources", "livenessProbe", "readinessProbe", "startupProbe"]
            .iter()
            .any(|key| container.has(key))
        {
            push(&mut self.object, lists[0], container);
        }
    }

    pub fn finish(mut self) -> Value {
        self.end_conditions();
        self.end_container();
        let mut object = self.object;
        if object.has("status.podIP") && object.at("status.podIP") == object.at("status.hostIP") {
            set(&mut object, "spec.hostNetwork", true);
        }
        if crate::kinds::WORKLOADS.contains(&object.text("kind")) {
            let template = object["spec"].clone();
            set(&mut object, "spec.template.spec", template);
        }
        object
    }
}

/// `http-get http://:8080/healthz delay=5s timeout=1s period=10s #success=1 #failure=3`
fn probe(text: &str) -> Value {
    let number =
        |name: &str| re!(r"(\w+)=(\d+)").each(text).find(|[key, _]| *key == name).map(|[_, value]| value);
    let mut probe = json!({"initialDelaySeconds": number("delay"), "periodSeconds": number("period"), "failureThreshold": number("failure")});
    if let Some([port, path]) = re!(r"^http-get \w+://[^:\s]*:([\w-]+)(\S*)").groups(text) {
        probe["httpGet"] = json!({"port": port, "path": path});
    } else if let Some(command) = re!(r"^exec \[(.*)\]").find(text) {
        probe["exec"] = json!({"command": [command]});
    } else if let Some(port) = re!(r"^\S+ \S*:([\w-]+)").find(text) {
        probe["tcpSocket"] = json!({"port": port});
    }
    probe
}
