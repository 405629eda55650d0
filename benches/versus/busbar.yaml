# One thread and one model, with no keys for clients. The benchmark fills in the @NAMES@.
listen: "@LISTEN@"
admin_listen: "@ADMIN@"
providers_file: "@FOLDER@/providers.yaml"
providers:
  mock: { api_key: { env: PROVIDER_KEY } }
models:
  mock/bench-model: { provider: mock, upstream_model: bench-model, max_concurrent: 20000 }
advanced:
  worker_threads: 1
  upstream_h2_prior_knowledge: @H2C@
