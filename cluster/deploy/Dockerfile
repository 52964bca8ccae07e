# Build from the project's root:  docker build -f cluster/deploy/Dockerfile -t kallos .
# PyPI's torch brings its own CUDA libraries, so one image serves CPU and GPU nodes.
FROM python:3.11-slim-bookworm

# wget is for KubeRay's probes, and rsync and ssh for the cluster launcher.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/kallos
COPY pyproject.toml constraints.txt README.md ./
COPY kallos kallos
COPY cluster cluster
COPY training training
COPY serving serving
COPY pipelines pipelines
# psycopg2 lets the same image run an MLflow server on PostgreSQL.
RUN pip install --no-cache-dir --constraint constraints.txt '.[expand]' psycopg2-binary

RUN useradd --create-home --uid 1000 kallos
USER kallos
WORKDIR /home/kallos
# With this file, Ray's head does not probe cloud metadata services.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir .cache
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    HF_HUB_DISABLE_TELEMETRY=1 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
