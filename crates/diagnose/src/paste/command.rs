//! Command lines, which say what the output under them is about.

use crate::{Subject, kinds};

#[derive(Default)]
pub struct Asked {
    pub about: Subject,
    pub container: String,
    pub is_log: bool,
    pub previous: bool,
    pub all_namespaces: bool,
}

/// `None` if the line is no command.
pub fn read(line: &str) -> Option<Asked> {
    let prompt = re!(
        r"^(?:(?:\[[^\]]{1,80}\]\s?|[\w.-]+@[\w.-]+[^$#%>]{0,60}|\(\w+\) \S*\s?|(?:ba|z)?sh-[\d.]+|PS [^>]{1,60}|[^\w\s]{1,9}|[~/]\S* ?)?[$#%>]|.{0,60}?\xe2\x9d\xaf|\xe2\x9e\x9c\s+(?:\S+\s+(?:git:\S+\s+)?(?:\xe2\x9c\x97\s+)?)??|\+)(?:\s*(?:sudo\s+)?(kubectl|oc|k|kc|clusteradm|helm|muster)\s|\s+[a-z./]|$)"
    );
    let bare = re!(
        r"^(?:sudo |microk8s |k3s )?(?:kubectl|oc|k) (?:-|get |describe |logs? |apply |create |delete |adm |drain |top |events)"
    );
    let plain_comment = line.starts_with("# ")
        && !re!(r"^# (?:sudo )?(?:kubectl|oc|k|kc|clusteradm|helm|netstat|ss|ps|cat|crictl|podman) ")
            .is_match(line);
    if !bare.is_match(line) && (plain_comment || !prompt.is_match(line)) {
        return None;
    }
    let arguments = re!(r"(?:^|[\s$#%>])(?:kubectl|oc|k|kc)\s+([^|;]*)").find(line).unwrap_or_default();
    let (mut asked, mut words) = (Asked::default(), Vec::new());
    let mut arguments = arguments.split_whitespace().map(|word| word.trim_matches(['"', '\'', '`']));
    while let Some(word) = arguments.next() {
        let (flag, inline) = word
            .split_once('=')
            .filter(|_| word.starts_with('-'))
            .map_or((word, None), |(flag, value)| (flag, Some(value)));
        let mut value = || inline.or_else(|| arguments.next()).unwrap_or_default().to_owned();
        match flag {
            "-n" | "--namespace" => asked.about.namespace = value(),
            "-c" | "--container" => asked.container = value(),
            "-p" | "--previous" => asked.previous = true,
            "-A" | "--all-namespaces" => asked.all_namespaces = true,
            "-o" | "--output" | "-l" | "--selector" | "--context" | "--kubeconfig" | "--tail" | "--since"
            | "--sort-by" | "--field-selector" => drop(value()),
            _ if word.starts_with('-') => {}
            _ => words.push(word),
        }
    }
    let (kind, name) = match words[..] {
        ["logs" | "log", target, ref rest @ ..] => {
            asked.is_log = true;
            let is_container =
                |word: &&str| asked.container.is_empty() && re!(r"^[a-z0-9-]+$").is_match(word);
            asked.container.extend(rest.first().copied().filter(is_container));
            target.split_once('/').unwrap_or(("pod", target))
        }
        ["logs" | "log"] => return Some(Asked { is_log: true, ..Asked::default() }),
        ["get" | "describe", target, ref rest @ ..] => {
            target.split_once('/').unwrap_or((target, if rest.len() == 1 { rest[0] } else { "" }))
        }
        _ => return Some(Asked::default()),
    };
    let known = kinds::typed(kind);
    if !kind.contains(',') && !matches!(kind, "all" | "events" | "event" | "ev") {
        asked.about.kind = known.map_or(kind, |kind| kind.name).into();
        asked.about.name.extend(Some(name).filter(|name| re!(r"^[a-z0-9][\w.:-]*$").is_match(name)));
    }
    if known.is_some_and(|kind| !kind.namespaced) || asked.about.namespace.contains(['$', '<']) {
        asked.about.namespace.clear();
    }
    Some(asked)
}

#[test]
fn commands_are_told_from_output() {
    for (line, about) in [
        ("$ kubectl -n shop logs api-1 -c api --tail=5", Some("Pod shop/api-1")),
        ("[me@box ~]$ oc describe csv db.v1 --namespace=ops | tail", Some("ClusterServiceVersion ops/db.v1")),
        ("me@box work % k get deploy/api -o yaml", Some("Deployment api")),
        ("➜  lab kubectl --context a get klusterlet klusterlet", Some("Klusterlet klusterlet")),
        ("❯ kubectl get pods", Some("Pod")),
        ("sh-4.4# netstat -lnpt", Some("")),
        ("# a comment in YAML", None),
        ("error: run kubectl get pods to see", None),
        ("100% of the pods fail", None),
    ] {
        assert_eq!(read(line).map(|asked| asked.about.to_string()).as_deref(), about, "{line}");
    }
}
