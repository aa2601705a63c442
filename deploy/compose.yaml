# llamada with billing, in front of vLLM on one NVIDIA GPU, with PostgreSQL as the database.
# docs/install.md explains how to start the services.
name: llamada

services:
  llamada:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, --config, /etc/llamada/llamada.toml]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
      HF_TOKEN:
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./llamada.toml:/etc/llamada/llamada.toml:ro
      - data:/data
    depends_on:
      postgres: {condition: service_healthy}
      vllm: {condition: service_started}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s # must exceed drain_seconds
    restart: unless-stopped

  vllm:
    image: vllm/vllm-openai:v0.36.0
    command: [Qwen/Qwen3-8B, --max-model-len, "32768", --enable-prompt-tokens-details]
    environment:
      HF_TOKEN:
      VLLM_NO_USAGE_STATS: "1"
    volumes: ["models:/root/.cache/huggingface"]
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    restart: unless-stopped

  postgres:
    image: postgres:19
    environment:
      POSTGRES_USER: llamada
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["books:/var/lib/postgresql"]
    healthcheck:
      # Probe over TCP, because the temporary server that initializes the database listens only on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, llamada]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  data:
  models:
  books: # the PostgreSQL data; under another name, an existing deployment would start with an empty database
