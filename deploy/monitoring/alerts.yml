groups:
  - name: purifyd
    rules:
      - alert: PurifydDown
        expr: up{job="purifyd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: purifyd does not answer.

      - alert: PurifydWorkerStuck
        expr: purifyd_stuck == 1
        labels: {severity: critical}
        annotations:
          summary: A worker has passed stuck_timeout on one request.

      # Up to a twentieth of clean images are suspicious. The floor on the count keeps a quiet hour
      # from alerting on one or two.
      - alert: PurifydSuspiciousInputs
        expr: |
          sum by (model) (rate(purifyd_suspicious_images_total[10m]))
            / sum by (model) (rate(purifyd_images_total[10m])) > 0.15
          and sum by (model) (increase(purifyd_suspicious_images_total[10m])) > 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Many images look attacked, or are unlike those of the calibration.

      - alert: PurifydOverloaded
        expr: |
          sum by (instance) (rate(purifyd_rejections_total{reason=~"overloaded|queue_timeout"}[5m]))
            > 0.01 * sum by (instance) (rate(purifyd_images_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than one request in a hundred is refused for lack of room.

      - alert: PurifydReloadFailed
        expr: purifyd_last_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last reload failed, so the next start may fail too.
