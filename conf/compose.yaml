# One gateway, set up by the .env at the top of the checkout. That needs PROXY_API_KEY and a
# provider's key. docs/containers.md has the rest.
#
#   docker compose -f conf/compose.yaml up -d
name: keyweir
services:
  keyweir:
    build:
      context: ..
      dockerfile: conf/Dockerfile
    image: keyweir
    restart: unless-stopped
    env_file:
      # As it is, so that a $ in a secret stays.
      - path: ../.env
        format: raw
    ports:
      - 127.0.0.1:8787:8787
    volumes:
      - data:/var/lib/keyweir
      # For a config file, mount its folder, so that a save is seen:
      # - /etc/keyweir:/etc/keyweir:ro
    # command: [--config, /etc/keyweir/keyweir.toml]
    # Longer than timeouts.drain, so that running streams finish.
    stop_grace_period: 630s
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8787/readyz"]
      interval: 10s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
volumes:
  data:
