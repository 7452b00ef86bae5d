# Two gateways that bill as one. docs/reference/operations.md says how to start and run them.
name: cachemeter

x-gateway: &gateway
  build: ../..
  command: [serve, --config, /etc/cachemeter.json, --host, 0.0.0.0, --port, "8787"]
  configs:
    - source: settings
      target: /etc/cachemeter.json
  environment:
    CACHEMETER_SECRET: ${CACHEMETER_SECRET:?set it in .env}
    CACHEMETER_STORE: redis://:${VALKEY_PASSWORD:?set it in .env}@valkey:6379
    CACHEMETER_LEDGER: postgres://cachemeter:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/cachemeter
    CACHEMETER_SPOOL: /data/spool
  extra_hosts:
    - host.docker.internal:host-gateway
  depends_on:
    valkey:
      condition: service_healthy
    postgres:
      condition: service_healthy
  restart: unless-stopped
  # A gateway gives open calls 30 seconds to finish, and then writes their receipts.
  stop_grace_period: 45s

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8787:8787"]
    # Receipts wait here while PostgreSQL is down, so it must outlive the container.
    volumes: ["gateway-1:/data"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8788:8787"]
    volumes: ["gateway-2:/data"]

  valkey:
    image: valkey/valkey:9
    command:
      - valkey-server
      - --requirepass
      - ${VALKEY_PASSWORD:?set it in .env}
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - volatile-lru
      # A snapshot would put stored Responses history on disk.
      - --save
      - ""
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?set it in .env}
    healthcheck:
      test: valkey-cli ping | grep -q PONG
      interval: 2s
      retries: 30
    restart: unless-stopped

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: cachemeter
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the server that sets the database up listens on a socket only.
      test: pg_isready --host 127.0.0.1 --username cachemeter
      interval: 2s
      retries: 30
    restart: unless-stopped

configs:
  settings:
    file: cachemeter.json

volumes:
  gateway-1:
  gateway-2:
  postgres:
