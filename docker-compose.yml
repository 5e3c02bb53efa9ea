name: unonnx

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: unonnx
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose one and put it in .env}

x-unonnx: &unonnx
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    <<: *s3-credentials
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ALLOW_HTTP: "true"
    UNONNX_STORAGE_URL: s3://unonnx
    UNONNX_DATABASE_URL: postgresql://unonnx:${POSTGRES_PASSWORD:?choose one and put it in .env}@postgres/unonnx
    UNONNX_BROKER_URL: redis://redis:6379/0
    UNONNX_DRAIN_TIMEOUT: ${UNONNX_DRAIN_TIMEOUT:-100}
    UNONNX_ROOT_PATH: ${UNONNX_ROOT_PATH:-}
    UNONNX_SANDBOX: ${UNONNX_SANDBOX:-}
    UNONNX_DEVICE: ${UNONNX_DEVICE:-}
    UNONNX_LOG_FORMAT: ${UNONNX_LOG_FORMAT:-}
    UNONNX_RETENTION_DAYS: ${UNONNX_RETENTION_DAYS:-}
    UNONNX_WEBHOOK_NETWORKS: ${UNONNX_WEBHOOK_NETWORKS:-}
    UNONNX_CLIENT_TIMEOUT: ${UNONNX_CLIENT_TIMEOUT:-}
    UNONNX_DATABASE_TIMEOUT: ${UNONNX_DATABASE_TIMEOUT:-}
    UNONNX_LEASE_TIMEOUT: ${UNONNX_LEASE_TIMEOUT:-}
    UNONNX_JOB_TIMEOUT: ${UNONNX_JOB_TIMEOUT:-}
    UNONNX_JOB_MEMORY_BYTES: ${UNONNX_JOB_MEMORY_BYTES:-}
    UNONNX_MAX_UPLOAD_BYTES: ${UNONNX_MAX_UPLOAD_BYTES:-}
    UNONNX_MAX_UNPACKED_BYTES: ${UNONNX_MAX_UNPACKED_BYTES:-}
    UNONNX_MAX_UPLOADS_AT_ONCE: ${UNONNX_MAX_UPLOADS_AT_ONCE:-}
    UNONNX_MAX_QUEUED_PER_KEY: ${UNONNX_MAX_QUEUED_PER_KEY:-}
    UNONNX_MAX_STORED_BYTES_PER_KEY: ${UNONNX_MAX_STORED_BYTES_PER_KEY:-}
    UNONNX_REQUESTS_PER_MINUTE: ${UNONNX_REQUESTS_PER_MINUTE:-}
    UNONNX_UNAUTHORIZED_PER_MINUTE: ${UNONNX_UNAUTHORIZED_PER_MINUTE:-}
    FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy
    s3:
      condition: service_healthy

x-worker: &worker
  <<: *unonnx
  # Longer than UNONNX_DRAIN_TIMEOUT.
  stop_grace_period: ${STOP_GRACE_PERIOD:-2m}
  pids_limit: 4096

services:
  api:
    <<: *unonnx
    build:
      context: .
      target: api
    ports:
      # Loopback, because keys should cross a network only through a proxy that adds TLS.
      - 127.0.0.1:8000:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
      interval: 10s
      timeout: 10s
      start_period: 30s

  worker:
    <<: *worker
    build:
      context: .
      target: worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      target: gpu-worker
    # Jobs are spread over the GPUs, so give it at least one job for each.
    command: [worker, --queue, gpu, --concurrency, "${GPU_JOBS:-1}"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility, graphics]

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # Nothing to keep: lost messages are sent again from the job table.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: unonnx
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one and put it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first sets up the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=unonnx]
      interval: 5s
      start_period: 30s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for credentials, so the others stay inside the container.
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0
      -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024
    environment: *s3-credentials
    volumes:
      - files:/data
    healthcheck:
      # SeaweedFS makes the bucket at the first write.
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

volumes:
  files:
  database:
