# From the top of the repository: docker build --file deploy/Dockerfile --tag IMAGE .
FROM python:3.14-slim

# KubeRay's health probes may call wget, and it submits the job through Ray's dashboard, which is in ray[default].
# The base image has the rest: bash for KubeRay's commands, GNU env for the entrypoint, and tar for `kubectl cp`.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE /source/
COPY agents /source/agents
COPY bellmesh /source/bellmesh
COPY core /source/core
COPY envs /source/envs
COPY proto /source/proto
COPY server /source/server
RUN pip install --no-cache-dir /source "ray[default]" && rm -rf /source

RUN useradd --create-home --uid 1000 bellmesh
USER 1000
WORKDIR /home/bellmesh
# Ray's head probes the cloud metadata addresses unless the home folder has this file.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV HOME=/home/bellmesh RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
