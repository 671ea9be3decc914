# prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: ray-token  # beside this file: a link to the token that `hullscan run` names
    static_configs:
      # The node that runs `hullscan run`, started with HULLSCAN_METRICS_PORT=9464. The campaign's gauges all
      # come from there. List the other nodes too for Ray's own figures about them.
      - targets: ["127.0.0.1:9464"]
