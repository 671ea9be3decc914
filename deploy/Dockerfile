# From the top of the repository:  docker build -f deploy/Dockerfile -t hullscan .
FROM python:3.14-slim

# KubeRay's probes call wget, and Triton compiles its launchers with gcc.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY hullscan /source/hullscan
COPY dft /source/dft
COPY training /source/training
COPY screening /source/screening
RUN pip install --no-cache-dir "/source[alloys]"

RUN useradd --create-home --uid 1000 hullscan && install -d -o hullscan /campaigns
USER 1000
# The empty file keeps a Ray that KubeRay starts from asking cloud metadata addresses where it is.
# mongod is installed now, so that a container needs no network.
RUN echo '{}' > ~/ray_bootstrap_config.yaml \
    && python -c "from dft.store.server import find_mongod; find_mongod()"
ENV RAY_USAGE_STATS_ENABLED=0
WORKDIR /campaigns
CMD ["hullscan", "run"]
