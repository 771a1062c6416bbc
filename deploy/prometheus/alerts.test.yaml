# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a cluster stays away through a change of state and of leader
    interval: 1m
    input_series:
      - series: muster_cluster_state{job="hub", instance="a", cluster_name="edge", state="unavailable"}
        values: 1 1 1 stale
      - series: muster_cluster_state{job="hub", instance="b", cluster_name="edge", state="unknown"}
        values: _ _ _ 1 1 1 1
      - series: muster_cluster_state{job="hub", instance="b", cluster_name="fine", state="available"}
        values: 1+0x6
    alert_rule_test:
      - {alertname: MusterClusterUnavailable, eval_time: 4m}
      - alertname: MusterClusterUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: hub, cluster_name: edge, severity: warning}
            exp_annotations: {summary: "Cluster edge is not available. `muster get cluster edge` says why."}

  - name: a cluster waits for acceptance, and a denied one does not
    interval: 1m
    input_series:
      - {series: 'muster_cluster_state{cluster_name="new", state="pending"}', values: 1+0x60}
      - {series: 'muster_cluster_state{cluster_name="old", state="denied"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: MusterClusterAwaitsAcceptance, eval_time: 59m}
      - alertname: MusterClusterAwaitsAcceptance
        eval_time: 60m
        exp_alerts:
          - exp_labels: {cluster_name: new, severity: info}
            exp_annotations:
              summary: "Cluster new has waited an hour to join. Run `muster accept` or `muster detach` for it."

  - name: one certificate has two days left and one has six
    interval: 1m
    input_series:
      - {series: 'muster_cluster_certificate_expiration_timestamp_seconds{cluster_name="late"}', values: 172800+0x15}
      - {series: 'muster_cluster_certificate_expiration_timestamp_seconds{cluster_name="fine"}', values: 518400+0x15}
    alert_rule_test:
      - alertname: MusterClusterCertificateExpiring
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster_name: late, severity: warning}
            exp_annotations:
              summary: "The certificate of cluster late has under three days left. Read its agent's log."

  - name: the leader goes, and later the standby too
    interval: 1m
    input_series:
      - {series: 'muster_hub_leader{job="hub", instance="a"}', values: 1+0x9 stale}
      - {series: 'muster_hub_leader{job="hub", instance="b"}', values: 0+0x19 stale}
    alert_rule_test:
      - {alertname: MusterHubHasNoLeader, eval_time: 14m}
      - alertname: MusterHubHasNoLeader
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: hub, severity: critical}
            exp_annotations: &leaderless
              summary: "No hub process leads, or none can be scraped. Check that `muster hub` runs, and read its log."
      - alertname: MusterHubHasNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: *leaderless

  - name: errors and backlogs count for hubs, not for other programs with the same series
    interval: 1m
    input_series:
      - {series: 'muster_hub_leader{instance="a"}', values: 1+0x20}
      - {series: 'muster_hub_leader{instance="b"}', values: 0+0x20}
      - {series: 'rest_client_requests_total{instance="a", code="200"}', values: 0+90x20}
      - {series: 'rest_client_requests_total{instance="a", code="<error>"}', values: 0+10x20}
      - {series: 'rest_client_requests_total{instance="b", code="409"}', values: 0+10x20}
      - {series: 'rest_client_requests_total{instance="kubelet", code="500"}', values: 0+10x20}
      - {series: 'workqueue_depth{instance="a", name="cluster"}', values: 500+0x20}
      - {series: 'workqueue_depth{instance="a", name="set member"}', values: 500+0x10 0+0x10}
      - {series: 'workqueue_depth{instance="kubelet", name="pods"}', values: 500+0x20}
    alert_rule_test:
      - alertname: MusterHubRequestErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "Over 5% of the requests of hub a fail. Read its log, and check its API server."
      - alertname: MusterHubQueueBacklog
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, name: cluster, severity: warning}
            exp_annotations:
              summary: "The cluster queue of hub a is not draining. Check its API server's latency."
