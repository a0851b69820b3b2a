# For `promtool test rules`. Each alert is quiet at its first time, and fires at its second.
rule_files:
  - ../../deploy/monitoring/alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="purifyd"}'
        values: 1x10 0x10
    alert_rule_test:
      - {alertname: PurifydDown, eval_time: 12m}
      - alertname: PurifydDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: purifyd, severity: critical}
            exp_annotations:
              summary: purifyd does not answer.

  - interval: 1m
    input_series:
      - series: 'purifyd_stuck'
        values: 0x10 1x10
    alert_rule_test:
      - {alertname: PurifydWorkerStuck, eval_time: 9m}
      - alertname: PurifydWorkerStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A worker has passed stuck_timeout on one request.

  - interval: 1m
    input_series:
      - series: 'purifyd_images_total{model="busy",defense="hpd"}'
        values: 0+100x60
      - series: 'purifyd_suspicious_images_total{model="busy",defense="hpd"}'
        values: 0+5x30 150+40x30
      - series: 'purifyd_images_total{model="quiet",defense="hpd"}'
        values: 0+1x60
      - series: 'purifyd_suspicious_images_total{model="quiet",defense="hpd"}'
        values: 0+1x60
    alert_rule_test:
      - {alertname: PurifydSuspiciousInputs, eval_time: 30m}
      - alertname: PurifydSuspiciousInputs
        eval_time: 45m
        exp_alerts:
          - exp_labels: {model: busy, severity: warning}
            exp_annotations:
              summary: Many images look attacked, or are unlike those of the calibration.

  - interval: 1m
    input_series:
      - series: 'purifyd_images_total{instance="a"}'
        values: 0+1000x60
      - series: 'purifyd_rejections_total{instance="a",reason="overloaded"}'
        values: 0+5x30 150+50x30
      - series: 'purifyd_rejections_total{instance="a",reason="image_corrupt"}'
        values: 0+500x60
    alert_rule_test:
      - {alertname: PurifydOverloaded, eval_time: 30m}
      - alertname: PurifydOverloaded
        eval_time: 45m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: More than one request in a hundred is refused for lack of room.

  - interval: 1m
    input_series:
      - series: 'purifyd_last_reload_failed'
        values: 0x10 1x10
    alert_rule_test:
      - {alertname: PurifydReloadFailed, eval_time: 13m}
      - alertname: PurifydReloadFailed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The last reload failed, so the next start may fail too.
