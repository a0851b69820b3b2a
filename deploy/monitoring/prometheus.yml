global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: purifyd
    # If the daemon has api_keys, give Prometheus the one that is named metrics.
    # authorization: {credentials_file: purifyd.key}
    static_configs:
      - targets: ["127.0.0.1:8080"]
