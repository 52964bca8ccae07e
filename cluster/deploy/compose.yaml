# One machine: Ray, MLflow on PostgreSQL, and SeaweedFS as S3. Ports open on loopback alone.
# The five secrets come from your shell; see docs/cluster.md.
name: kallos

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-kallos: &kallos
  image: kallos
  # `bucket` builds it. In a public registry, that name is someone else's.
  pull_policy: never
  init: true

x-ray-environment: &ray-environment
  <<: *s3-client
  KALLOS_STORAGE: s3://kallos/storage
  KALLOS_API_KEY: ${KALLOS_API_KEY:?}
  # Unset, a job takes the GPUs that are there.
  KALLOS_GPUS: ${KALLOS_GPUS:-}
  MLFLOW_TRACKING_URI: http://mlflow:5000
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -master.telemetry=false -volume.max=0 -master.volumeSizeLimitMB=1024 -s3
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  bucket:
    <<: *kallos
    build:
      context: ../..
      dockerfile: cluster/deploy/Dockerfile
    environment:
      <<: *s3-client
      # It waits for S3 itself, because Compose gives up on the others at its first failure.
      AWS_RETRY_MODE: standard
      AWS_MAX_ATTEMPTS: "12"
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "kallos" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="kallos")
    depends_on: [s3]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck:
      # While it first sets itself up, it answers on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 3s
      retries: 20
    volumes: ["postgres:/var/lib/postgresql/data"]

  mlflow:
    <<: *kallos
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri postgresql://mlflow@postgres/mlflow
      --no-serve-artifacts --default-artifact-root s3://kallos/storage/artifacts
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      interval: 3s
      retries: 40
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}

  ray-head:
    <<: *kallos
    environment: *ray-environment
    command: ray start --head --block --port 6379 --num-gpus 0 --dashboard-host 0.0.0.0
    shm_size: 4gb
    ports: ["127.0.0.1:8265:8265", "127.0.0.1:8000:8000"]
    volumes: ["models:/home/kallos/.cache"]
    depends_on:
      mlflow: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  # docker compose --profile gpu up
  ray-gpu-worker:
    <<: *kallos
    profiles: [gpu]
    environment: *ray-environment
    command: ray start --block --address ray-head:6379
    shm_size: 8gb
    gpus: all
    volumes: ["models:/home/kallos/.cache"]
    depends_on: [ray-head]
    restart: on-failure

volumes:
  s3:
  postgres:
  models:
