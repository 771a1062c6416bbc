# Alert rules for the series that `muster hub` serves; docs/metrics.md describes both.
# Rules about clusters drop the `instance` label, so a change of leader does not restart them.
groups:
  - name: muster
    rules:
      - alert: MusterClusterUnavailable
        expr: max by (job, cluster_name) (muster_cluster_state{state=~"unavailable|unknown"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Cluster {{ $labels.cluster_name }} is not available. `muster get cluster {{ $labels.cluster_name }}` says why."

      - alert: MusterClusterAwaitsAcceptance
        expr: max by (job, cluster_name) (muster_cluster_state{state="pending"}) == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "Cluster {{ $labels.cluster_name }} has waited an hour to join. Run `muster accept` or `muster detach` for it."

      # Agents renew with a fifth of the lifetime left, so this suits certificates of more than 15 days.
      - alert: MusterClusterCertificateExpiring
        expr: max by (job, cluster_name) (muster_cluster_certificate_expiration_timestamp_seconds) - time() < 3 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The certificate of cluster {{ $labels.cluster_name }} has under three days left. Read its agent's log."

      - alert: MusterHubHasNoLeader
        expr: max by (job) (muster_hub_leader) == 0 or absent(muster_hub_leader)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No hub process leads, or none can be scraped. Check that `muster hub` runs, and read its log."

      # 404 and 409 are ordinary answers to a controller.
      - alert: MusterHubRequestErrors
        expr: |
          sum by (job, instance) (rate(rest_client_requests_total{code=~"<error>|401|403|429|5.."}[5m]))
            / sum by (job, instance) (rate(rest_client_requests_total[5m])) > 0.05
          and on (job, instance) muster_hub_leader
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 5% of the requests of hub {{ $labels.instance }} fail. Read its log, and check its API server."

      - alert: MusterHubQueueBacklog
        expr: workqueue_depth > 100 and on (job, instance) muster_hub_leader
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.name }} queue of hub {{ $labels.instance }} is not draining. Check its API server's latency."
