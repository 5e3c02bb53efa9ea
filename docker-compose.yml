name: unonnx

x-unonnx: &unonnx
  init: true
  restart: unless-stopped
  environment:
    UNONNX_DATABASE_URL: postgresql://unonnx:${POSTGRES_PASSWORD:-unonnx}@postgres/unonnx
    UNONNX_BROKER_URL: redis://redis:6379/0
    UNONNX_JOB_TIMEOUT: ${UNONNX_JOB_TIMEOUT:-}
    UNONNX_MAX_UPLOAD_BYTES: ${UNONNX_MAX_UPLOAD_BYTES:-}
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  api:
    <<: *unonnx
    build:
      context: .
      target: api
    ports:
      # Loopback only, because the API has no authentication.
      - 127.0.0.1:8000:8000
    volumes:
      - files:/data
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
    <<: *unonnx
    build:
      context: .
      target: worker
    # A worker finishes its job before it stops.
    stop_grace_period: 2m
    volumes:
      - files:/data
      - cache:/cache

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
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-unonnx}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first sets up the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=unonnx]
      interval: 5s
      start_period: 30s

volumes:
  files:
  cache:
  database:
