# Build from the project's root:  docker build -f cluster/deploy/Dockerfile -t kallos .
# PyPI's torch brings its own CUDA libraries, so one image serves CPU and GPU nodes.
FROM python:3.11-slim-bookworm

# gcc is for Triton, which torch calls for some products on a GPU, and which compiles as it runs.
# wget is for KubeRay's probes, and rsync and ssh for the cluster launcher.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/kallos
COPY pyproject.toml constraints.txt README.md ./
COPY kallos kallos
COPY cluster cluster
COPY training training
COPY serving serving
COPY pipelines pipelines
# The postgres extra lets the same image run an MLflow server on PostgreSQL.
RUN pip install --no-cache-dir --constraint constraints.txt '.[expand,postgres]'

RUN useradd --create-home --uid 1000 kallos
USER kallos
WORKDIR /home/kallos
# With this file, Ray's head does not probe cloud metadata services.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir .cache .ray
# A stopped job needs more than Ray's three seconds to end its MLflow run.
# `ray up` reads HOME from the image, and without it mounts the token under /root.
ENV HOME=/home/kallos \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    RAY_JOB_STOP_WAIT_TIME_S=30 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    HF_HUB_DISABLE_TELEMETRY=1 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
