# Prometheus rules. The thresholds for certificates suit the operator's default lifetimes.
groups:
  - name: lathe
    rules:
      - alert: LatheSiteUnhealthy
        expr: max by (site) (lathe_site_healthy) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker can watch site {{ $labels.site }}. Run `lathe site list`."
      - alert: LatheConfigRefused
        expr: min(lathe_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Workers refuse the latest config, and a new one would not start. Run `lathe site list`."
      - alert: LatheQueueBacklog
        expr: sum by (site, queue) (lathe_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls are waiting at site {{ $labels.site }}. Raise its limits, or add workers."
      - alert: LatheMachinesUnknown
        expr: max by (reason) (lathe_controller_machines{ready="Unknown"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Nothing is known of {{ $value }} machines: {{ $labels.reason }}."
      - alert: LatheMachinesStuck
        expr: max by (reason) (lathe_controller_machines{ready="False"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "For an hour some machines have been at {{ $labels.reason }}. Run `kubectl get lathemachines -A`."
      - alert: LatheCertificateExpiring
        expr: min by (secret) (lathe_certificate_expiry_timestamp_seconds) - time() < 3 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The operator has not renewed {{ $labels.secret }}. Read its events."
      - alert: LatheWorkerCertificateExpiring
        expr: lathe_serving_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} serves a certificate that expires within three days."
