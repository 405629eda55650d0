# As LiteLLM's guide for production has it, with no database. The benchmark fills in the @NAMES@.
model_list:
  - model_name: mock/bench-model
    litellm_params:
      model: hosted_vllm/bench-model
      api_base: "@SCHEME@://@PROVIDER@/v1"
      api_key: "@PROVIDER_KEY@"
general_settings:
  master_key: sk-@CLIENT_KEY@
litellm_settings:
  request_timeout: 600
  set_verbose: false
  json_logs: true
