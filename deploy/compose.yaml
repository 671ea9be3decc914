# A campaign with Prometheus and Grafana on one Linux machine:
#
#     export RAY_TOKEN=$(openssl rand -hex 32) GRAFANA_PASSWORD=$(openssl rand -hex 12)
#     CAMPAIGN_FOLDER=~/perovskites docker compose -f deploy/compose.yaml up
#
# CAMPAIGN_FOLDER holds campaign.yaml and the files that it names. All services share the host's network and
# listen on its loopback only. MongoDB is hullscan's own, with its files in the volume `campaigns`.
name: hullscan

services:
  hullscan:
    build: { context: .., dockerfile: deploy/Dockerfile }
    image: hullscan
    command: [hullscan, node, --, hullscan, run, /input/campaign.yaml, --dir, /campaigns/campaign]
    environment:
      HULLSCAN_METRICS_PORT: "9464"
      RAY_AUTH_TOKEN_PATH: /run/secrets/ray-token
    secrets: [ray-token]
    volumes:
      - ${CAMPAIGN_FOLDER:?name the folder of campaign.yaml}:/input:ro
      - campaigns:/campaigns
    network_mode: host
    init: true
    shm_size: 2gb  # Ray's object store
    # For GPUs, add:  gpus: all

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus
    secrets:
      - { source: ray-token, target: /etc/prometheus/ray-token }
    network_mode: host

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/hullscan.json
    volumes:
      - ./monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./monitoring/grafana-dashboard.json:/etc/grafana/hullscan.json:ro
    network_mode: host

secrets:
  ray-token: { environment: RAY_TOKEN }

volumes:
  campaigns:
  metrics:
