# The project that `make demo` runs: it syncs customers from a shop API to contacts in a CRM API.
# Both services are in examples/services. To add the plugins to your own project, see docs/meltano.md.
project_id: singer-rest-demo
send_anonymous_usage_stats: false
default_environment: dev
environments:
  - name: dev

plugins:
  extractors:
    - name: tap-rest
      pip_url: --constraint constraints.txt --editable .
      config:
        base_url: http://127.0.0.1:8001
        auth: {type: bearer} # The token comes from TAP_REST_AUTH_TOKEN.
        sync_store: .meltano/shop.db
        streams:
          - path: /customers
            primary_keys: [id]
            replication_key: updated_at
            params: {updated_since: "{{ since }}"}
            pagination: {type: cursor, from: $.next_cursor, param: cursor}
            detect_deletes: {every: 0} # The shop does not report deletes, so each run compares its keys.
      # BEGIN tap-rest definition, written by `make generate`.
      namespace: tap_rest
      executable: tap-rest
      capabilities: [catalog, state, discover, about, stream-maps, schema-flattening, batch, activate-version, structured-logging]
      use_cached_catalog: false
      settings:
        - {name: base_url}
        - {name: auth.type}
        - {name: auth.username}
        - {name: auth.password, sensitive: true}
        - {name: auth.token, sensitive: true}
        - {name: auth.name}
        - {name: auth.value, sensitive: true}
        - {name: auth.in}
        - {name: auth.token_url}
        - {name: auth.grant}
        - {name: auth.client_id}
        - {name: auth.client_secret, sensitive: true}
        - {name: auth.client_auth}
        - {name: auth.scopes}
        - {name: auth.private_key, sensitive: true}
        - {name: auth.private_key_password, sensitive: true}
        - {name: auth.key_id}
        - {name: auth.algorithm}
        - {name: auth.claims, kind: object}
        - {name: auth.refresh_token, sensitive: true}
        - {name: auth.access_token, sensitive: true}
        - {name: auth.expires_at}
        - {name: auth.method}
        - {name: auth.fields_in}
        - {name: auth.body_format}
        - {name: auth.params, kind: object}
        - {name: auth.headers, kind: object}
        - {name: auth.values, kind: object}
        - {name: auth.send.in}
        - {name: auth.send.name}
        - {name: auth.send.prefix}
        - {name: auth.store}
        - {name: auth.store_key, sensitive: true}
        - {name: auth.store_id}
        - {name: auth.authorize_url}
        - {name: auth.authorize_params, kind: object}
        - {name: auth.redirect_uri}
        - {name: auth.listen_port}
        - {name: auth.pkce}
        - {name: auth.nonce}
        - {name: auth.secret, sensitive: true}
        - {name: auth.token_headers, kind: object}
        - {name: auth.lifetime}
        - {name: auth.tenant_id}
        - {name: auth.certificate, sensitive: true}
        - {name: auth.consumer_key, sensitive: true}
        - {name: auth.consumer_secret, sensitive: true}
        - {name: auth.token_secret, sensitive: true}
        - {name: auth.signature}
        - {name: auth.realm}
        - {name: auth.verifier, sensitive: true}
        - {name: auth.service}
        - {name: auth.region}
        - {name: auth.access_key_id}
        - {name: auth.secret_access_key, sensitive: true}
        - {name: auth.session_token, sensitive: true}
        - {name: auth.steps, kind: array}
        - {name: auth.refresh}
        - {name: auth.path}
        - {name: auth.options, kind: object}
        - {name: headers, kind: object}
        - {name: params, kind: object}
        - {name: variables, kind: object}
        - {name: secrets, kind: object, sensitive: true}
        - {name: secret_files, kind: object}
        - {name: defaults, kind: object}
        - {name: extends}
        - {name: timeout}
        - {name: timeout.silence}
        - {name: timeout.total}
        - {name: retries.attempts}
        - {name: retries.delay}
        - {name: retries.max_delay}
        - {name: retries.max_wait}
        - {name: on_reply, kind: array}
        - {name: rate_limit}
        - {name: rate_limit_store, sensitive: true}
        - {name: concurrency}
        - {name: tls.verify}
        - {name: tls.min_version}
        - {name: tls.cert}
        - {name: tls.key, sensitive: true}
        - {name: tls.password, sensitive: true}
        - {name: proxy, sensitive: true}
        - {name: follow_redirects}
        - {name: trusted_hosts}
        - {name: limits.reply_size}
        - {name: limits.depth}
        - {name: limits.line_length}
        - {name: files_root}
        - {name: debug_log}
        - {name: summary_file}
        - {name: sync_store}
        - {name: stream_maps, kind: object}
        - {name: stream_map_config, kind: object}
        - {name: faker_config, kind: object}
        - {name: flattening_enabled}
        - {name: flattening_max_depth}
        - {name: flattening_max_key_length}
        - {name: flattening_separator}
        - {name: start_date}
        - {name: protocol}
        - {name: streams, kind: array}
        - {name: shard.index}
        - {name: shard.count}
        - {name: batch_config.storage.root}
        - {name: batch_config.storage.prefix}
        - {name: batch_config.storage.params, kind: object, sensitive: true}
        - {name: batch_config.encoding.format}
        - {name: batch_config.encoding.compression}
        - {name: batch_config.batch_size}
        - {name: emit_activate_version_messages}
      # END tap-rest definition.

  loaders:
    - name: target-rest
      pip_url: --constraint constraints.txt --editable .
      config:
        base_url: http://127.0.0.1:8002
        auth: {type: api_key, name: X-Api-Key} # The key comes from TARGET_REST_AUTH_VALUE.
        on_error: redirect
        streams:
          - name: customers
            when: "{{ record._sdc_deleted_at }}"
            method: DELETE
            path: /contacts/{{ record.id }}
          - name: customers
            method: PUT
            path: /contacts/{{ record.id }}
            body:
              company: "{{ record.name }}"
              email: "{{ record.email }}"
              city: "{{ record.city }}"
              tier: "{{ record.plan | upper }}"
      # BEGIN target-rest definition, written by `make generate`.
      namespace: target_rest
      executable: target-rest
      capabilities: [about, stream-maps, schema-flattening, batch, structured-logging]
      commands: {"delete-missing": {"args": "--config ENV --delete-missing", "description": "Delete the keys in sync_store that the last run lacked."}}
      settings:
        - {name: base_url}
        - {name: auth.type}
        - {name: auth.username}
        - {name: auth.password, sensitive: true}
        - {name: auth.token, sensitive: true}
        - {name: auth.name}
        - {name: auth.value, sensitive: true}
        - {name: auth.in}
        - {name: auth.token_url}
        - {name: auth.grant}
        - {name: auth.client_id}
        - {name: auth.client_secret, sensitive: true}
        - {name: auth.client_auth}
        - {name: auth.scopes}
        - {name: auth.private_key, sensitive: true}
        - {name: auth.private_key_password, sensitive: true}
        - {name: auth.key_id}
        - {name: auth.algorithm}
        - {name: auth.claims, kind: object}
        - {name: auth.refresh_token, sensitive: true}
        - {name: auth.access_token, sensitive: true}
        - {name: auth.expires_at}
        - {name: auth.method}
        - {name: auth.fields_in}
        - {name: auth.body_format}
        - {name: auth.params, kind: object}
        - {name: auth.headers, kind: object}
        - {name: auth.values, kind: object}
        - {name: auth.send.in}
        - {name: auth.send.name}
        - {name: auth.send.prefix}
        - {name: auth.store}
        - {name: auth.store_key, sensitive: true}
        - {name: auth.store_id}
        - {name: auth.authorize_url}
        - {name: auth.authorize_params, kind: object}
        - {name: auth.redirect_uri}
        - {name: auth.listen_port}
        - {name: auth.pkce}
        - {name: auth.nonce}
        - {name: auth.secret, sensitive: true}
        - {name: auth.token_headers, kind: object}
        - {name: auth.lifetime}
        - {name: auth.tenant_id}
        - {name: auth.certificate, sensitive: true}
        - {name: auth.consumer_key, sensitive: true}
        - {name: auth.consumer_secret, sensitive: true}
        - {name: auth.token_secret, sensitive: true}
        - {name: auth.signature}
        - {name: auth.realm}
        - {name: auth.verifier, sensitive: true}
        - {name: auth.service}
        - {name: auth.region}
        - {name: auth.access_key_id}
        - {name: auth.secret_access_key, sensitive: true}
        - {name: auth.session_token, sensitive: true}
        - {name: auth.steps, kind: array}
        - {name: auth.refresh}
        - {name: auth.path}
        - {name: auth.options, kind: object}
        - {name: headers, kind: object}
        - {name: params, kind: object}
        - {name: variables, kind: object}
        - {name: secrets, kind: object, sensitive: true}
        - {name: secret_files, kind: object}
        - {name: defaults, kind: object}
        - {name: extends}
        - {name: timeout}
        - {name: timeout.silence}
        - {name: timeout.total}
        - {name: retries.attempts}
        - {name: retries.delay}
        - {name: retries.max_delay}
        - {name: retries.max_wait}
        - {name: on_reply, kind: array}
        - {name: rate_limit}
        - {name: rate_limit_store, sensitive: true}
        - {name: concurrency}
        - {name: tls.verify}
        - {name: tls.min_version}
        - {name: tls.cert}
        - {name: tls.key, sensitive: true}
        - {name: tls.password, sensitive: true}
        - {name: proxy, sensitive: true}
        - {name: follow_redirects}
        - {name: trusted_hosts}
        - {name: limits.reply_size}
        - {name: limits.depth}
        - {name: limits.line_length}
        - {name: files_root}
        - {name: debug_log}
        - {name: summary_file}
        - {name: sync_store}
        - {name: stream_maps, kind: object}
        - {name: stream_map_config, kind: object}
        - {name: faker_config, kind: object}
        - {name: flattening_enabled}
        - {name: flattening_max_depth}
        - {name: flattening_max_key_length}
        - {name: flattening_separator}
        - {name: protocol}
        - {name: streams, kind: array}
        - {name: on_error}
        - {name: fail_at_end}
        - {name: max_errors}
        - {name: errors_dir}
        - {name: responses_file}
        - {name: api_id}
        - {name: dry_run}
        - {name: add_record_metadata}
        - {name: validate_records}
        - {name: batch_size_rows}
        - {name: load_method}
        - {name: process_activate_version_messages}
      # END target-rest definition.
