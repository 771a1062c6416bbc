//! What Helm would treat specially in the output of `helm template`. A work has no phases, so a hook
//! is either delivered with everything else or left out, and never without a word.

use muster_diagnose::input::Document;

use super::manifest::text;

/// The documents to deliver, and what to tell the user about them.
pub fn sift(mut documents: Vec<Document>) -> (Vec<Document>, Vec<String>) {
    let mut notes = Vec::new();
    documents.retain(|Document { object, .. }| {
        let what = || format!("{} {}", text(object, "/kind"), text(object, "/metadata/name"));
        if text(object, "/metadata/annotations/helm.sh~1resource-policy") == "keep" {
            notes.push(format!("{} asks Helm to keep it, but is deleted with its work.", what()));
        }
        let hooks = text(object, "/metadata/annotations/helm.sh~1hook");
        if hooks.is_empty() {
            return true;
        }
        let wanted = hooks
            .split(',')
            .any(|hook| hook.trim().ends_with("-install") || hook.trim().ends_with("-upgrade"));
        let fate = if wanted { "is delivered as an ordinary object" } else { "is left out" };
        notes.push(format!("{} is a Helm hook ({hooks}), and {fate}.", what()));
        wanted
    });
    (documents, notes)
}

#[cfg(test)]
mod tests {
    use muster_diagnose::input::Origin;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_hooks_of_installing_and_upgrading_are_delivered() {
        for (annotations, delivered, told) in [
            (json!({}), 1, 0),
            (json!({"helm.sh/hook": "test"}), 0, 1),
            (json!({"helm.sh/hook": "test-success"}), 0, 1),
            (json!({"helm.sh/hook": "pre-delete,post-rollback"}), 0, 1),
            (json!({"helm.sh/hook": "test, post-install "}), 1, 1),
            (json!({"helm.sh/resource-policy": "keep"}), 1, 1),
        ] {
            let object = json!({"kind": "Job", "metadata": {"name": "a", "annotations": annotations}});
            let (kept, notes) = sift(vec![Document { origin: Origin { file: "-".into(), line: 1 }, object }]);
            assert_eq!((kept.len(), notes.len()), (delivered, told), "{annotations}");
        }
    }
}
