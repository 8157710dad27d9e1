name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
models:
  shop:
    +materialized: incremental
    +unique_key: sku
    +incremental_strategy: "{{ var('strategy') }}"
