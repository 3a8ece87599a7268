groups:
  - name: rdi-operator
    rules:
      - alert: RdiNotReady
        expr: max by (kind, resource_namespace, name, reason) (rdi_operator_condition{type="Ready", reason!="Suspended"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.name }} is not ready: {{ $labels.reason }}"
      - alert: RdiDegraded
        expr: max by (resource_namespace, name, reason) (rdi_operator_condition{kind="RdiJob", type="Degraded"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Redis may differ from the database for the job {{ $labels.resource_namespace }}/{{ $labels.name }}: {{ $labels.reason }}"
      - alert: RdiWaiting
        expr: max by (namespace, pipeline, reason) (rdi_waiting) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A source of the pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} is held up: {{ $labels.reason }}"
      - alert: RdiLagging
        expr: max by (namespace, pipeline, rdi_job) (rdi_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The job {{ $labels.namespace }}/{{ $labels.rdi_job }} is more than a minute behind"
      - alert: RdiDrift
        expr: max by (namespace, pipeline, rdi_job) (rdi_drift_found and time() - rdi_verified_timestamp_seconds < 3600) > 0
        labels: {severity: info}
        annotations:
          summary: "The background check has found keys of the job {{ $labels.namespace }}/{{ $labels.rdi_job }} that differed from the database"
      - alert: RdiDriftNotMended
        expr: max by (namespace, pipeline, rdi_job) (rdi_drift_found - rdi_drift_mended) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Keys of the job {{ $labels.namespace }}/{{ $labels.rdi_job }} differ from the database"
      - alert: RdiNotVerified
        expr: max by (namespace, pipeline, rdi_job) (time() - rdi_verified_timestamp_seconds) > 691200
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The job {{ $labels.namespace }}/{{ $labels.rdi_job }} has not been compared with its database for 8 days"
      - alert: RdiRetainsWal
        expr: max by (namespace, pipeline, slot) (rdi_retained_wal_bytes) > 2147483648
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "PostgreSQL keeps over 2 GiB of WAL for the slot {{ $labels.slot }}"
      - alert: RdiOperatorDown
        expr: (sum(rdi_operator_leader) or vector(0)) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No operator is at work. Data keeps flowing, but edits and statuses wait
