shop:
  target: test
  outputs:
    test:
      type: postgres
      host: "{{ env_var('SHOP_SOCKET') }}"
      port: 5432
      dbname: "{{ env_var('SHOP_DATABASE') }}"
      user: postgres
      password: unused
      schema: shop
