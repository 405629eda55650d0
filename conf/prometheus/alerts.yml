# Alert rules for keyweir. List this file under `rule_files`, and name the scrape job `keyweir`.
groups:
  - name: keyweir
    rules:
      - alert: KeyweirDown
        expr: up{job="keyweir"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can't be scraped."

      - alert: KeyweirRequestsFailing
        expr: >
          sum by (instance) (rate(keyweir_requests_total{status=~"5.."}[5m]))
          / sum by (instance) (rate(keyweir_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail, even with failover."

      - alert: KeyweirRequestsRefused
        expr: >
          sum by (instance) (rate(keyweir_requests_total{status="429"}[10m]))
          / sum by (instance) (rate(keyweir_requests_total[10m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests meet a limit or a spent budget."

      - alert: KeyweirLongWaits
        expr: >
          histogram_quantile(0.95,
            sum by (instance, le) (rate(keyweir_queue_wait_seconds_bucket[10m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One request in twenty waits over {{ $value | humanizeDuration }} for room."

      - alert: KeyweirProviderFailing
        expr: max_over_time(keyweir_breakers_open[2m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.provider }} keeps failing, and a breaker is open."

      - alert: KeyweirKeyUnusable
        expr: max_over_time(keyweir_key_resting{cause=~"bad_key|no_credit"}[2m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The key {{ $labels.key }} of {{ $labels.provider }} rests: {{ $labels.cause }}."

      - alert: KeyweirQuotaLow
        # Windows of 10,000 seconds or more: shorter ones are meant to run out.
        expr: keyweir_quota_remaining{window=~"[0-9]{5,}s"} / keyweir_quota_limit < 0.1
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.provider }} {{ $labels.key }} has {{ $value | humanizePercentage }} of its {{ $labels.unit }} left."

      - alert: KeyweirUnpricedCalls
        expr: sum by (provider, model) (increase(keyweir_unpriced_calls_total[1h])) > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.provider }}/{{ $labels.model }} has no price, so spend leaves it out."

      - alert: KeyweirLedgerFailing
        expr: keyweir_ledger_failing == 1 or increase(keyweir_ledger_dropped_rows_total[10m]) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Usage isn't being saved. Check the disk and the log."

      - alert: KeyweirCutOffFromFleet
        expr: keyweir_fleet_joined == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The gateway can't use its Valkey, and keeps to its share of each limit."

      - alert: KeyweirReloadFailed
        expr: keyweir_config_reload_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The saved config is invalid. The old one is in use, and a restart would fail."
