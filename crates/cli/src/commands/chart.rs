//! `muster chart`: writes the Helm charts, from the manifests that `init` and `join` apply.
//!
//! Each chart is a deployer and its request, because the hub may be opened for joining only after a dry
//! run, which a chart cannot make. Values are marks in the manifests, which become template actions.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use muster_api::Key;
use muster_api::names::place;
use muster_fleet::deploy::workload::{Pods, pull_secret};
use muster_fleet::deploy::{PULL_SECRET, Side, deployer};
use muster_fleet::manifests::manifest;
use serde_json::{Value, json};

use crate::global::Global;
use crate::output::yaml;
use crate::problem::Problem;

/// Each goes through `toJson`, so that a value stays one value whatever it holds.
const ACTIONS: [(&str, &str); 6] = [
    ("VALUE_IMAGE", r#"required "set image to one from `muster image push`" .Values.image"#),
    ("VALUE_NODES", ".Values.nodeSelector"),
    ("VALUE_TOLERATIONS", ".Values.tolerations"),
    ("VALUE_NAME", r#"required "set clusterName" .Values.clusterName"#),
    ("VALUE_LOGINS", ".Values.pullSecret | b64enc"),
    ("VALUE_KUBECONFIG", "$kubeconfig | toJson | b64enc"),
];
const USE_LOGINS: &str = "VALUE_USE_LOGINS";

const VALUES: &str = "\
# muster's image, from `muster image push`.
image: \"\"
# The text of a Docker config.json with the logins for it.
pullSecret: \"\"
nodeSelector: {}
tolerations: []
# Further fields for the spec of the ClusterManager or the Klusterlet.
spec: {}
";
const AGENT_VALUES: &str = "\
# The cluster's name on the hub.
clusterName: \"\"
# From `muster token`.
token: \"\"
";

/// Makes a bootstrap kubeconfig of a join token, which is JSON in base64 for URLs.
const KUBECONFIG: &str = r#"{{- $text := required "set token to the output of `muster token`" .Values.token | nospace }}
{{- $text = $text | trimPrefix "muster1." | replace "-" "+" | replace "_" "/" }}
{{- $ticket := print $text (repeat (mod (sub 4 (mod (len $text) 4)) 4 | int) "=") | b64dec | fromJson }}
{{- if not $ticket.bearerToken }}{{ fail "token is not the whole output of `muster token`" }}{{ end }}
{{- $hub := dict "server" $ticket.server }}
{{- with $ticket.ca }}{{ $_ := set $hub "certificate-authority-data" (b64enc .) }}{{ end }}
{{- with $ticket.tlsServerName }}{{ $_ := set $hub "tls-server-name" . }}{{ end }}
{{- $kubeconfig := dict "apiVersion" "v1" "kind" "Config" "current-context" "bootstrap" }}
{{- $_ := set $kubeconfig "clusters" (list (dict "name" "hub" "cluster" $hub)) }}
{{- $_ := set $kubeconfig "users" (list (dict "name" "bootstrap" "user" (dict "token" $ticket.bearerToken))) }}
{{- $_ := set $kubeconfig "contexts" (list (dict "name" "bootstrap" "context" (dict "cluster" "hub" "user" "bootstrap"))) }}
"#;

/// Write the Helm charts muster-hub and muster-agent
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster chart charts
  helm install muster charts/muster-hub -n open-cluster-management --create-namespace --set image=IMAGE")]
pub struct Args {
    /// The folder to put them in
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    dir: PathBuf,
}

pub fn run(args: &Args, global: &Global) -> Result<(), Problem> {
    let mut charts = Vec::new();
    for side in [Side::Hub, Side::Agent] {
        let root = args.dir.join(format!("muster-{}", side.word()));
        for (name, text) in files(side)? {
            write(&root.join(name), &text).map_err(|error| {
                Problem::failed(format!("cannot write to {}: {error}", root.display()))
                    .next("Choose another folder.")
            })?;
        }
        charts.push(root.display().to_string());
    }
    global.print(&json!({"charts": charts}), || charts.join("\n"))
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::write(path, text)
}

fn files(side: Side) -> Result<Vec<(&'static str, String)>, Problem> {
    let (role, home, version) =
        (side.word(), side.pick(deployer::HOME, place::AGENT_NAMESPACE), env!("CARGO_PKG_VERSION"));
    let chart = json!({
        "apiVersion": "v2", "name": format!("muster-{role}"), "version": version, "appVersion": version,
        "description": format!("muster's {role}, and the deployer that runs it"), "kubeVersion": ">=1.19.0-0",
    });
    let pods = Pods {
        node_selector: "VALUE_NODES".into(),
        tolerations: "VALUE_TOLERATIONS".into(),
        ..Pods::running("VALUE_IMAGE")
    };
    let mut objects = deployer::objects(side, home, &pods);
    let mut farewell = Value::Null;
    for deployment in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
        let pod = &mut deployment["spec"]["template"]["spec"];
        pod["imagePullSecrets"] = USE_LOGINS.into();
        farewell = hook(side, home, pod.clone());
    }
    let mut logins = pull_secret(home, "");
    logins["data"][".dockerconfigjson"] = "VALUE_LOGINS".into();
    let request = deployer::request(side, &pods, side.pick(json!({}), json!({"clusterName": "VALUE_NAME"})));

    let place = format!(
        r#"{{{{- if ne .Release.Namespace "{home}" }}}}{{{{ fail "install this chart with -n {home}" }}}}{{{{ end }}}}"#
    );
    let merge =
        r#"{{ mergeOverwrite (include "request" . | fromYaml) (dict "spec" .Values.spec) | toYaml }}"#;
    let mut files = vec![
        ("Chart.yaml", yaml(&chart)?),
        ("values.yaml", format!("{VALUES}{}", side.pick("", AGENT_VALUES))),
        ("crds/request.yaml", yaml(&side.crd())?),
        ("templates/deployer.yaml", format!("{place}\n{}", template(&objects)?)),
        (
            "templates/logins.yaml",
            format!("{{{{- if .Values.pullSecret }}}}\n{}{{{{- end }}}}\n", template(&[logins])?),
        ),
        (
            "templates/request.yaml",
            format!("{{{{- define \"request\" }}}}\n{}{{{{- end }}}}\n{merge}\n", template(&[request])?),
        ),
        ("templates/uninstall.yaml", template(&[farewell])?),
    ];
    if side == Side::Agent {
        let data = json!({"data": {"kubeconfig": "VALUE_KUBECONFIG"}});
        let secret = manifest("v1", "Secret", &Key::new(home, place::BOOTSTRAP_SECRET), data);
        files.push(("templates/bootstrap.yaml", format!("{KUBECONFIG}{}", template(&[secret])?)));
    }
    Ok(files)
}

/// Helm would delete the deployer before its request, so this has the request removed first.
fn hook(side: Side, home: &str, mut pod: Value) -> Value {
    pod["restartPolicy"] = "Never".into();
    let container = &mut pod["containers"][0];
    container["args"] = json!(["uninstall", side.word(), "--request-only"]);
    container
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|field, _| !field.ends_with("Probe")));
    let annotations = json!({"helm.sh/hook": "pre-delete", "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded"});
    let content = json!({"metadata": {"annotations": annotations}, "spec": {"backoffLimit": 1, "template": {"spec": pod}}});
    manifest("batch/v1", "Job", &Key::new(home, format!("{}-uninstall", side.name())), content)
}

fn template(objects: &[Value]) -> Result<String, Problem> {
    let mut text = objects.iter().map(yaml).collect::<Result<Vec<_>, _>>()?.join("---\n");
    for (mark, action) in ACTIONS {
        text = text.replace(mark, &format!("{{{{ {action} | toJson }}}}"));
    }
    Ok(text
        .replace(USE_LOGINS, &format!("[{{{{ if .Values.pullSecret }}}} name: {PULL_SECRET} {{{{ end }}}}]")))
}
