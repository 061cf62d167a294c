# Prometheus rules. The thresholds for certificates suit the operator's default lifetimes.
# Scrape the controller with honor_labels, or Prometheus renames its label "namespace" to "exported_namespace".
groups:
  - name: lathe
    rules:
      - alert: LatheSiteUnhealthy
        expr: max by (site) (lathe_site_healthy) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker can watch site {{ $labels.site }}. Run `lathe site list`."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathesiteunhealthy
      - alert: LatheConfigRefused
        expr: min(lathe_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Workers refuse the latest config, and a new one would not start. Run `lathe site list`."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#latheconfigrefused
      - alert: LatheQueueBacklog
        expr: sum by (site, queue) (lathe_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls are waiting at site {{ $labels.site }}. Raise its limits, or add workers."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathequeuebacklog
      - alert: LatheMachinesUnknown
        expr: max by (namespace, cluster, reason) (lathe_controller_cluster_machines{state="unknown"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Nothing is known of {{ $value }} machines of cluster {{ $labels.namespace }}/{{ $labels.cluster }}: {{ $labels.reason }}."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathemachinesunknown
      - alert: LatheMachinesStuck
        expr: time() - min by (namespace, cluster, reason) (lathe_controller_cluster_machines_since_timestamp_seconds{state="not_ready"}) > 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A machine of cluster {{ $labels.namespace }}/{{ $labels.cluster }} has been at {{ $labels.reason }} for an hour."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathemachinesstuck
      - alert: LatheMachinesFailed
        expr: time() - min by (namespace, cluster, reason) (lathe_controller_cluster_machines_since_timestamp_seconds{state="failed"}) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A machine of cluster {{ $labels.namespace }}/{{ $labels.cluster }} has failed with {{ $labels.reason }}, and has not been replaced."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathemachinesfailed
      - alert: LatheMachinesStuckDeleting
        expr: time() - min by (namespace, cluster) (lathe_controller_cluster_machines_since_timestamp_seconds{state="deleting"}) > 1800
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A machine of cluster {{ $labels.namespace }}/{{ $labels.cluster }} was deleted half an hour ago, and is still there."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathemachinesstuckdeleting
      - alert: LatheMachinesOrphaned
        expr: max by (namespace, cluster) (lathe_controller_orphaned_machines) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} machines of cluster {{ $labels.namespace }}/{{ $labels.cluster }} have no LatheMachine. Run `lathe machine orphans`."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathemachinesorphaned
      - alert: LatheCertificateExpiring
        expr: min by (secret) (lathe_certificate_expiry_timestamp_seconds) - time() < 3 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The operator has not renewed {{ $labels.secret }}. Read its events."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#lathecertificateexpiring
      - alert: LatheWorkerCertificateExpiring
        expr: lathe_serving_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} serves a certificate that expires within three days."
          runbook_url: https://github.com/cluster-api-lathe/lathe/blob/main/docs/alerts.md#latheworkercertificateexpiring
