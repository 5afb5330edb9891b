# Written by `make generate`. SINGER_REST_SOURCE is the path or git+ URL to install from.
name: target-rest
variant: singer-rest
label: REST and OData API
description: "A Singer target that loads records into any REST or OData API."
pip_url: ${SINGER_REST_SOURCE}
supported_python_versions: ["3.15"]
namespace: target_rest
executable: target-rest
capabilities: [about, stream-maps, schema-flattening, batch, structured-logging]
commands: {"delete-missing": {"args": "--config ENV --delete-missing", "description": "Delete the keys in sync_store that the last run lacked."}}
usage: |
  Set `base_url`, `auth` and `streams`, or generate a config from an endpoint, an OpenAPI document or an OData service:

  ```sh
  meltano invoke target-rest --init https://api.example.com/contacts > contacts.yml
  meltano config set target-rest extends contacts.yml
  meltano invoke target-rest --check
  ```

  Use `--check` instead of `meltano config test`, which can send a dummy record to the API.
settings:
  - {name: base_url, label: "Base URL", description: "The base URL of the API. It can use values from authentication, as in `{{ auth.instance_url }}`."}
  - {name: auth.type, label: "Auth Type", description: "One of basic, digest, bearer, api_key, oauth2, jwt, azure_certificate, oauth1, aws, login, class."}
  - {name: auth.username, label: "Auth Username", description: "For basic, digest: The username. For oauth2: The username for the `password` grant, or the subject for the `jwt_bearer` grant."}
  - {name: auth.password, label: "Auth Password", sensitive: true, description: "For basic, digest: The password. For oauth2: The password for the `password` grant. For azure_certificate: The password of `certificate`."}
  - {name: auth.token, label: "Auth Token", sensitive: true, description: "For bearer: The bearer token, which is sent as `Authorization: Bearer TOKEN`. For oauth1: The access token, if the API requires one."}
  - {name: auth.name, label: "Auth Name", description: "For api_key: The name of the header, query parameter or cookie that contains the API key."}
  - {name: auth.value, label: "Auth Value", sensitive: true, description: "For api_key: The API key."}
  - {name: auth.in, label: "Auth In", description: "For api_key: The part of the request that contains the API key."}
  - {name: auth.token_url, label: "Auth Token URL", description: "For oauth2: The URL of the token endpoint. For azure_certificate: The URL of the token endpoint, for a cloud that does not use login.microsoftonline.com."}
  - {name: auth.grant, label: "Auth Grant", description: "For oauth2: The grant type. The default is `refresh_token` if `refresh_token` is set, `authorization_code` if `authorize_url` is set, and `client_credentials` otherwise."}
  - {name: auth.client_id, label: "Auth Client ID", description: "For oauth2, azure_certificate: The client ID."}
  - {name: auth.client_secret, label: "Auth Client Secret", sensitive: true, description: "For oauth2: The client secret."}
  - {name: auth.client_auth, label: "Auth Client Auth", description: "For oauth2: The client authentication method. `basic` form-encodes the client ID and secret, as RFC 6749 requires, and `basic_unencoded` does not."}
  - {name: auth.scopes, label: "Auth Scopes", description: "For oauth2: The scopes to request. For azure_certificate: The scopes to request. The default is `/.default` at the origin of `base_url`."}
  - {name: auth.private_key, label: "Auth Private Key", sensitive: true, description: "For oauth2: The private key that signs JWT assertions, as PEM text or the path of a PEM or PKCS#12 file. For jwt: The private key that signs the token, as PEM text or the path of a PEM or PKCS#12 file. For oauth1: The private key for the RSA signature methods, as PEM text or a file path."}
  - {name: auth.private_key_password, label: "Auth Private Key Password", sensitive: true, description: "For oauth2, jwt: The password of `private_key`."}
  - {name: auth.key_id, label: "Auth Key ID", description: "For oauth2: The `kid` header of JWT assertions."}
  - {name: auth.algorithm, label: "Auth Algorithm", description: "For oauth2: The signing algorithm of JWT assertions, such as `PS256`. The default depends on the key type. For jwt: The signing algorithm. The default is `HS256` for `secret`, and depends on the type of `private_key`."}
  - {name: auth.claims, label: "Auth Claims", kind: object, description: "For oauth2: Claims to add to or override in JWT assertions, such as `aud`. Null removes a claim. For jwt: The token's claims, in addition to `iat`, `nbf` and `exp`. Null removes a claim. If a claim uses `uuid()`, each request gets a new token."}
  - {name: auth.refresh_token, label: "Auth Refresh Token", sensitive: true, description: "For oauth2: The initial refresh token. Rotated refresh tokens are saved in the token store."}
  - {name: auth.access_token, label: "Auth Access Token", sensitive: true, description: "For oauth2: The initial access token."}
  - {name: auth.expires_at, label: "Auth Expires At", description: "For oauth2: The expiry time of `access_token`, as a timestamp or an epoch time."}
  - {name: auth.method, label: "Auth Method", description: "For oauth2: The HTTP method of the token request. A GET request sends its fields as query parameters."}
  - {name: auth.fields_in, label: "Auth Fields In", description: "For oauth2: The part of a POST or PUT token request that contains its fields."}
  - {name: auth.body_format, label: "Auth Body Format", description: "For oauth2: The body format of the token request."}
  - {name: auth.params, label: "Auth Params", kind: object, description: "For oauth2: Additional fields of the token request, such as `audience` or `resource`. Null removes a field. For login: Query parameters to add to every request except the login requests."}
  - {name: auth.headers, label: "Auth Headers", kind: object, description: "For oauth2: The headers of the token request. For login: Headers to add to every request except the login requests."}
  - {name: auth.values, label: "Auth Values", kind: object, description: "For oauth2: Selectors that extract `access_token`, `refresh_token`, `expires_in` or any other `{{ auth.name }}` value from a non-standard token response."}
  - {name: auth.send.in, label: "Auth Send In", description: "The part of the request that contains the access token."}
  - {name: auth.send.name, label: "Auth Send Name", description: "The name of the header, query parameter or cookie. The default is `Authorization` for a header, and `access_token` otherwise."}
  - {name: auth.send.prefix, label: "Auth Send Prefix", description: "The authentication scheme that precedes the token. The default is `Bearer` in the `Authorization` header, and no prefix elsewhere. An empty string or `none` omits the prefix."}
  - {name: auth.store, label: "Auth Store", description: "For oauth2: The directory of the token store, which keeps tokens between runs. The default is in the user's state directory."}
  - {name: auth.store_key, label: "Auth Store Key", sensitive: true, description: "For oauth2: The encryption key of the token store. The default is derived from the configured secrets."}
  - {name: auth.store_id, label: "Auth Store ID", description: "For oauth2: An identifier that separates the stored tokens of several accounts that use `--login` with the same client."}
  - {name: auth.authorize_url, label: "Auth Authorize URL", description: "For oauth2: The URL of the authorization endpoint, which `--login` opens in a browser."}
  - {name: auth.authorize_params, label: "Auth Authorize Params", kind: object, description: "For oauth2: Additional parameters of the authorization request, such as `prompt`, `resource`, `response_mode` or `response_type`. Null removes a parameter."}
  - {name: auth.redirect_uri, label: "Auth Redirect URI", description: "For oauth2: The client's registered redirect URI. The default is `http://127.0.0.1:PORT/callback`."}
  - {name: auth.listen_port, label: "Auth Listen Port", description: "For oauth2: The loopback port on which `--login` listens for the redirect. The default is the port of `redirect_uri`, or else any free port."}
  - {name: auth.pkce, label: "Auth PKCE", description: "For oauth2: The PKCE code challenge method: `S256`, `plain`, or false to disable PKCE."}
  - {name: auth.nonce, label: "Auth Nonce", description: "For oauth2: Whether to send an OpenID Connect nonce, or the nonce's length. By default, a nonce is sent if `scopes` includes `openid`."}
  - {name: auth.secret, label: "Auth Secret", sensitive: true, description: "For jwt: The shared secret that signs the token with an HMAC algorithm."}
  - {name: auth.token_headers, label: "Auth Token Headers", kind: object, description: "For jwt: Additional fields of the token's header, such as `kid`."}
  - {name: auth.lifetime, label: "Auth Lifetime", description: "For jwt: The time until the token expires. A new token is signed shortly before that."}
  - {name: auth.tenant_id, label: "Auth Tenant ID", description: "For azure_certificate: The ID or domain of the Microsoft Entra tenant."}
  - {name: auth.certificate, label: "Auth Certificate", sensitive: true, description: "For azure_certificate: The certificate and its private key, as PEM text or the path of a PEM or PKCS#12 file."}
  - {name: auth.consumer_key, label: "Auth Consumer Key", sensitive: true, description: "For oauth1: The consumer key."}
  - {name: auth.consumer_secret, label: "Auth Consumer Secret", sensitive: true, description: "For oauth1: The consumer secret."}
  - {name: auth.token_secret, label: "Auth Token Secret", sensitive: true, description: "For oauth1: The access token secret."}
  - {name: auth.signature, label: "Auth Signature", description: "For oauth1: The signature method."}
  - {name: auth.realm, label: "Auth Realm", description: "For oauth1: The `realm` parameter of the `Authorization` header."}
  - {name: auth.verifier, label: "Auth Verifier", sensitive: true, description: "For oauth1: The `oauth_verifier` parameter of the `Authorization` header."}
  - {name: auth.service, label: "Auth Service", description: "For aws: The signing name of the AWS service, such as `s3` or `execute-api`."}
  - {name: auth.region, label: "Auth Region", description: "For aws: The AWS region. The default is the region of the environment or the profile, or else `us-east-1`."}
  - {name: auth.access_key_id, label: "Auth Access Key ID", description: "For aws: The access key ID. By default, credentials come from the environment, the profile or the instance's IAM role."}
  - {name: auth.secret_access_key, label: "Auth Secret Access Key", sensitive: true, description: "For aws: The secret access key."}
  - {name: auth.session_token, label: "Auth Session Token", sensitive: true, description: "For aws: The session token of temporary credentials."}
  - {name: auth.steps, label: "Auth Steps", kind: array, description: "For login: The login requests. Their `values` are available as `{{ auth.name }}`, and their cookies are kept for the session."}
  - {name: auth.refresh, label: "Auth Refresh", description: "For login: When to repeat the login: `on_401`, `every_request`, or after a duration. An HTTP 401 response always repeats it."}
  - {name: auth.path, label: "Auth Path", description: "For class: The import path of a Singer SDK authenticator class, as `package.module:Name`."}
  - {name: auth.options, label: "Auth Options", kind: object, description: "For class: The keyword arguments of the authenticator's constructor."}
  - {name: headers, label: "Headers", kind: object, description: "HTTP headers to send with every request."}
  - {name: params, label: "Params", kind: object, description: "Query parameters to send with every request."}
  - {name: variables, label: "Variables", kind: object, description: "Values that templates can use as `{{ vars.name }}`."}
  - {name: secrets, label: "Secrets", kind: object, sensitive: true, description: "Values that templates can use as `{{ secrets.name }}`. They are masked in logs, messages and recordings."}
  - {name: secret_files, label: "Secret Files", kind: object, description: "Secrets to read from files, as a mapping of names to paths. Each replaces the entry of that name in `secrets`. A trailing line break is removed."}
  - {name: defaults, label: "Defaults", kind: object, description: "Default settings for every item of `streams`. An item's own setting replaces the default, except that `headers` and `params` are merged."}
  - {name: extends, label: "Extends", description: "A base config to inherit from: a file path, the name of a bundled preset, or a list of those. Objects are merged, and streams are merged by name."}
  - {name: timeout, label: "Timeout", description: "The read timeout as a duration, or an object with the read timeout (`silence`) and the total timeout (`total`)."}
  - {name: timeout.silence, label: "Timeout Silence", description: "The read timeout: the maximum time to wait for data from the server."}
  - {name: timeout.total, label: "Timeout Total", description: "The total timeout of one attempt, from connecting to receiving the last byte of the response. If it is not set, a response must arrive at an average of at least 500 bytes per second."}
  - {name: retries.attempts, label: "Retries Attempts", description: "The maximum number of attempts per request, including the first."}
  - {name: retries.delay, label: "Retries Delay", description: "The backoff delay before the first retry. It doubles for each later retry, with jitter."}
  - {name: retries.max_delay, label: "Retries Max Delay", description: "The maximum backoff delay."}
  - {name: retries.max_wait, label: "Retries Max Wait", description: "The maximum delay that the server may request, for example with a `Retry-After` header."}
  - {name: on_reply, label: "On Reply", kind: array, description: "Rules for the errors that any request to the API can get, such as throttling or expired credentials. They apply to streams and their steps, and are evaluated before a request's own `on_reply` rules."}
  - {name: rate_limit, label: "Rate Limit", description: "The maximum request rate, such as `10/second` or `100/15m`, or a list of rates. Every request counts against it."}
  - {name: rate_limit_store, label: "Rate Limit Store", sensitive: true, description: "The URL of a Redis server through which several processes share `rate_limit` and the delays that the API requests."}
  - {name: concurrency, label: "Concurrency", description: "The maximum number of concurrent requests. By default, the limit starts at 4 and increases to 16 while response latency stays low."}
  - {name: tls.verify, label: "TLS Verify", description: "Whether to verify the server's certificate, or the path of a CA bundle to verify it with."}
  - {name: tls.min_version, label: "TLS Min Version", description: "The minimum TLS version."}
  - {name: tls.cert, label: "TLS Cert", description: "The path of a PEM or PKCS#12 client certificate, for mutual TLS (mTLS)."}
  - {name: tls.key, label: "TLS Key", sensitive: true, description: "The path of the client certificate's PEM private key, if `cert` does not contain the key."}
  - {name: tls.password, label: "TLS Password", sensitive: true, description: "The password of the private key or the PKCS#12 file."}
  - {name: proxy, label: "Proxy", sensitive: true, description: "The proxy URL, including any username and password. By default, the standard proxy environment variables apply."}
  - {name: follow_redirects, label: "Follow Redirects", description: "Whether to follow HTTP redirects."}
  - {name: trusted_hosts, label: "Trusted Hosts", description: "Additional hosts that may receive credentials, as `host` or `host:port`."}
  - {name: limits.reply_size, label: "Limits Reply Size", description: "The maximum size of one response body, after decompression."}
  - {name: limits.depth, label: "Limits Depth", description: "The maximum nesting depth of a response body or an input message."}
  - {name: limits.line_length, label: "Limits Line Length", description: "The maximum size of one input line, or of one line or value in a response body."}
  - {name: files_root, label: "Files Root", description: "The only directory from which the `file()` template function may read."}
  - {name: debug_log, label: "Debug Log", description: "The path of a file to which every request and response is logged, with secrets masked."}
  - {name: summary_file, label: "Summary File", description: "The path of a JSON report with the run's status, counts, latencies and wait times. It is also written after a failure."}
  - {name: sync_store, label: "Sync Store", description: "The database that holds keys and hashes between runs, for `detect_deletes` in the tap and change detection in the target: the path of a SQLite file, or a PostgreSQL URL."}
  - {name: stream_maps, label: "Stream Maps", kind: object, description: "Singer SDK stream maps, which transform, filter, alias or duplicate streams."}
  - {name: stream_map_config, label: "Stream Map Config", kind: object, description: "Values that stream map expressions can use as `config`."}
  - {name: faker_config, label: "Faker Config", kind: object, description: "The `seed` and `locale` of `fake` in stream map expressions. It requires the Faker package."}
  - {name: flattening_enabled, label: "Flattening Enabled", description: "Whether to flatten nested objects into top-level columns."}
  - {name: flattening_max_depth, label: "Flattening Max Depth", description: "The maximum number of nesting levels to flatten."}
  - {name: flattening_max_key_length, label: "Flattening Max Key Length", description: "The maximum length of a flattened column name. Longer names are abbreviated."}
  - {name: flattening_separator, label: "Flattening Separator", description: "The separator between the parts of a flattened column name. The default is `__`."}
  - {name: protocol, label: "Protocol", description: "Set to `odata` to take the paths, keys and types of routes from the service's `$metadata`."}
  - {name: streams, label: "Streams", kind: array, description: "The routes. Each record goes to the first route whose `name` matches its stream and whose `when` is true."}
  - {name: on_error, label: "On Error", description: "What to do with a failed record: `fail` stops the run, `redirect` writes the record to the errors (dead-letter) file, and `ignore` discards it."}
  - {name: fail_at_end, label: "Fail At End", description: "Delivers every valid record and emits STATE, and then exits with status 1 if any record failed. It makes `redirect` the default of `on_error`."}
  - {name: max_errors, label: "Max Errors", description: "The maximum number of failed records. The run fails as soon as this number is exceeded."}
  - {name: errors_dir, label: "Errors Directory", description: "The directory for errors (dead-letter) files. Each run that redirects a record creates a new file."}
  - {name: responses_file, label: "Responses File", description: "A file to which the API's response to each delivered record is appended, as Singer messages. Use it to capture the IDs that the API assigns."}
  - {name: api_id, label: "Api ID", description: "Identifies the API in `sync_store`, which refuses the entries of another API. The default is a hash of `base_url`. Set it to keep the entries when the API moves to a new address."}
  - {name: dry_run, label: "Dry Run", description: "Prints the requests to standard error instead of sending them, and emits no STATE."}
  - {name: add_record_metadata, label: "Add Record Metadata", description: "Adds the Singer SDK's `_sdc_` metadata fields, such as `_sdc_extracted_at`, to each record for templates."}
  - {name: validate_records, label: "Validate Records", description: "Validates each record against its SCHEMA message, and handles an invalid record according to `on_error`. Validation makes loading many times slower."}
  - {name: batch_size_rows, label: "Batch Size Rows", description: "The default `batch.size` for every route that has `batch`."}
  - {name: load_method, label: "Load Method", description: "Accepted for compatibility with other Singer SDK targets. It has no effect: each route defines its request."}
  - {name: process_activate_version_messages, label: "Process Activate Version Messages", description: "Set it to false to ignore ACTIVATE_VERSION messages, which otherwise start the deletes of `delete_missing`."}
