use muster_api::Key;
use muster_api::addon::KubeClientDriver;
use muster_api::addon::template::AddOnTemplateSpec;
use muster_api::lease::LeaseSpec;
use serde_json::{Value, json};

use super::{NOW, conditions, read, state};
use crate::addon::duty::{self, Task};
use crate::addon::health::{self, Facts};
use crate::addon::removal::{self, Stage};
use crate::addon::work::Work;
use crate::addon::{Member, identity, label_changes};
use crate::registration::subject::tests::csr;

fn member(status: &str) -> Member {
    read(
        json!({"metadata": {"namespace": "cluster1", "name": "a"}, "status": {"conditions": conditions(status)}}),
    )
}

fn work(name: &str, status: &str, manifest: &Value, feedback: &[(&str, Value)]) -> Work {
    let value = |(name, it): &(&str, Value)| json!({"name": name, "fieldValue": {if it.is_i64() { "integer" } else { "string" }: it}});
    let entry = json!({"resourceMeta": {"kind": manifest["kind"], "name": "x"}, "statusFeedback": {"values": feedback.iter().map(value).collect::<Value>()}});
    read(json!({
        "metadata": {"namespace": "cluster1", "name": name, "generation": 1, "labels": {"open-cluster-management.io/addon-name": "a"},
                     "annotations": {"muster.dev/addon-record": r#"{"hooks": {}}"#}},
        "spec": {"workload": {"manifests": [manifest]}},
        "status": {"conditions": conditions(status), "resourceStatus": {"manifests": [entry]}},
    }))
}

fn object(kind: &str, replicas: Option<u8>) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "x"}, "spec": {"replicas": replicas}})
}

const APPLIED: &str = "Applied=True Available=True";

#[test]
fn a_deployment_needs_one_ready_pod_and_a_daemon_set_all() {
    let [ready, wanted] = ["NumberReady", "DesiredNumberScheduled"];
    for (kind, replicas, feedback, expected) in [
        ("Deployment", Some(3), vec![("ReadyReplicas", 1)], "True/ProbeAvailable"),
        ("Deployment", None, vec![("Replicas", 1)], "False/ProbeUnavailable"),
        ("Deployment", None, vec![], "Unknown/NoProbeResult"),
        ("Deployment", Some(0), vec![], "True/ProbeAvailable"),
        ("DaemonSet", None, vec![(ready, 1), (wanted, 2)], "False/ProbeUnavailable"),
        ("DaemonSet", None, vec![(ready, 0), (wanted, 0)], "True/ProbeAvailable"),
    ] {
        let feedback: Vec<_> = feedback.into_iter().map(|(name, it)| (name, it.into())).collect();
        let work = work("addon-a-deploy-0", APPLIED, &object(kind, replicas), &feedback);
        assert_eq!(state(health::probe(&[&work], false).as_ref()), expected, "{kind} {feedback:?}");
    }
}

#[test]
fn health_is_never_better_than_the_works_or_the_credentials() {
    for (own, more, expected) in [
        ("", "Healthy=True", "True/Ready"),
        ("Available=Unknown/ManagedClusterAddOnLeaseNotFound", "", "True/Ready"),
        ("Available=True", "Healthy=False/ImageNotFound", "False/ImageNotFound"),
        ("Available=True", "Healthy=Unknown", "Unknown/Settling"),
        ("Available=False/ManagedClusterAddOnLeaseUpdateStopped", "", "False/ProbeFailing"),
        ("Available=False/ProbeUnavailable", "", "Unknown/Settling"),
        ("ClusterCertificateRotated=False", "Healthy=False/ConfigMissing", "False/CsrPending"),
        ("RegistrationApplied=False/SetPermissionFailed", "Healthy=True", "False/RbacForbidden"),
        ("RegistrationApplied=False/PermissionConfigPending", "Healthy=True", "True/Ready"),
    ] {
        let member = member(&format!("ManifestApplied=True {own}"));
        let (mut status, work) =
            (member.status.clone(), work("w", &format!("{APPLIED} {more}"), &json!({"kind": "K"}), &[]));
        health::judge(
            &mut status,
            &Facts { member: &member, hold: None, works: &[&work], cluster_is_silent: false },
            NOW,
        );
        assert_eq!(state(status.conditions.get("Healthy")), expected, "{own} {more}");
    }
}

#[test]
fn hooks_finish_before_anything_is_deleted() {
    let deployed = work("addon-a-deploy-0", APPLIED, &object("Deployment", None), &[]);
    let [running, finished] = [("JobSucceeded", json!(0)), ("JobComplete", json!("True"))]
        .map(|it| Work { record: None, ..work("addon-a-pre-delete", APPLIED, &object("Job", None), &[it]) });
    let (plain, mut forced) = (member(""), member(""));
    forced.metadata.annotations.insert("muster.dev/force-detach".into(), "true".into());
    assert_eq!(removal::stage(&plain, &[&deployed]), Stage::Hooks(vec![&deployed.key]));
    assert_eq!(removal::stage(&plain, &[&deployed, &running]), Stage::Hooks(vec![]));
    assert_eq!(removal::stage(&plain, &[&deployed, &finished]), Stage::HooksDone);
    assert_eq!(removal::stage(&member("HookManifestCompleted=True"), &[&deployed]), Stage::Works);
    let going = Work { deleting: true, ..deployed.clone() };
    assert_eq!([&plain, &forced].map(|it| removal::stage(it, &[&going])), [Stage::Works, Stage::Done]);
    assert_eq!(removal::stage(&forced, &[&deployed]), Stage::Works);
    let told = removal::waiting(&plain, &[&deployed, &running], |_| true).message;
    assert!(told.contains("cluster1, which is not available, to run the pre-delete hook Job x"), "{told}");
}

#[test]
fn only_the_clusters_own_agent_gets_exactly_the_templates_identity() {
    const USER: &str = "cluster:cluster1:addon:a:agent:a-agent";
    const GROUPS: &[&str] = &["cluster:cluster1:addon:a", "addon:a"];
    let member = Key::new("cluster1", "a");
    let template = |entry: Value| read::<AddOnTemplateSpec>(json!({"registration": [entry]}));
    let registrations = identity::registrations(&template(json!({"type": "KubeClient"})), &member).unwrap();
    for (name, groups, requester, approved) in [
        (USER, GROUPS, "cluster1", true),
        (USER, GROUPS, "cluster10", false),
        (USER, GROUPS, "cluster:cluster1:addon:a", false),
        (USER, &GROUPS[..1], "cluster1", false),
        (USER, &[GROUPS[0], "system:masters"], "cluster1", false),
        ("cluster:cluster2:addon:a:agent:a-agent", GROUPS, "cluster1", false),
    ] {
        let mut csr = csr(name, groups);
        csr.spec.groups = vec![format!("system:open-cluster-management:{requester}")];
        assert_eq!(
            identity::vet(&csr, &member, &registrations).is_ok(),
            approved,
            "{name} {groups:?} {requester}"
        );
        csr.spec.signer_name = "example.com/other".into();
        assert!(identity::vet(&csr, &member, &registrations).is_err());
    }
    let own = json!({"signerName": "kubernetes.io/kube-apiserver-client", "subject": {"groups": ["system:masters"]}});
    assert!(
        identity::registrations(&template(json!({"type": "CustomSigner", "customSigner": own})), &member)
            .is_err()
    );
}

#[test]
fn labels_name_only_what_changes() {
    let labels = json!({"env": "x", "feature.open-cluster-management.io/addon-gone": "available"});
    let cluster =
        |status| read(json!({"metadata": {"labels": labels}, "status": {"conditions": conditions(status)}}));
    for (status, label) in
        [("Available=True", "available"), ("Available=False", "unhealthy"), ("", "unreachable")]
    {
        assert_eq!(
            json!(label_changes(&cluster("ManagedClusterConditionAvailable=Unknown"), [&member(status)])),
            json!({"feature.open-cluster-management.io/addon-gone": null, "feature.open-cluster-management.io/addon-a": label})
        );
    }
    assert!(label_changes(&cluster(""), [&member("")]).is_empty());
}

#[test]
fn a_lease_lasts_five_minutes() {
    let aged = |seconds| LeaseSpec {
        renew_time: Some(NOW - jiff::SignedDuration::from_secs(seconds)),
        ..LeaseSpec::default()
    };
    for (lease, status, left) in [
        (Some(aged(299)), "True", Some(1)),
        (Some(aged(300)), "False", None),
        (Some(LeaseSpec::default()), "False", None),
        (None, "Unknown", None),
    ] {
        let (verdict, lasts) = duty::by_lease(&Key::default(), lease.as_ref(), NOW);
        assert_eq!((verdict.status.to_string().as_str(), lasts.map(|it| it.as_secs())), (status, left));
    }
}

#[test]
fn of_two_certificates_the_worse_news_is_reported() {
    let task = Task::Certificate {
        signer: String::new(),
        user: String::new(),
        groups: Vec::new(),
        units: Vec::new(),
    };
    let [good, bad] =
        [true, false].map(|it| muster_api::Condition::new("ClusterCertificateRotated", it, "So", ""));
    for (other, expected) in [(Some(&good), "True/So"), (Some(&bad), "False/So"), (None, "")] {
        let status =
            duty::report(&member(""), KubeClientDriver::Csr, &[(&task, Some(&good)), (&task, other)], NOW);
        assert_eq!(state(status.conditions.first()), expected);
    }
}
