# Envoy in front of an API, asking ration through ext_authz, which can answer 401, 403 and 429.
# Change the three addresses, and the token if ration has any.

static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                use_remote_address: true # or a client could name its own address
                skip_xff_append: true # ration gets the peer apart; the route adds it for the back end
                access_log: # with the caller as its user, and without the query, which may hold a key
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          start_time: "%START_TIME%"
                          user: "%DYNAMIC_METADATA(envoy.filters.http.ext_authz:caller)%"
                          method: "%REQ(:METHOD)%"
                          authority: "%REQ(:AUTHORITY)%"
                          path: "%PATH(NQ:ORIG_OR_PATH)%"
                          response_code: "%RESPONSE_CODE%"
                          downstream_remote_address: "%DOWNSTREAM_REMOTE_ADDRESS%"
                          x_forwarded_for: "%REQ(X-FORWARDED-FOR)%"
                          request_id: "%REQ(X-REQUEST-ID)%"
                common_http_protocol_options:
                  headers_with_underscores_action: DROP_HEADER # some back ends read _ as -
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      response_headers_to_remove: [ration-receipt]
                      request_headers_to_add:
                        - header: {key: x-forwarded-for, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                      routes:
                        # A preflight needs no key, so ration has to see if it brings a body.
                        - match: {prefix: /, headers: [{name: ":method", string_match: {exact: OPTIONS}}]}
                          route: {cluster: api}
                          typed_per_filter_config:
                            envoy.filters.http.ext_authz:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              check_settings:
                                with_request_body: {max_request_bytes: 1, allow_partial_message: true, pack_as_bytes: true}
                        - match: {prefix: /}
                          route: {cluster: api, timeout: 0s} # or Envoy cuts a stream after 15 s
                      rate_limits:
                        # When a request with a receipt ends: frees its slots, or settles its Ration-Cost.
                        - apply_on_stream_done: true
                          actions:
                            - request_headers: {header_name: ration-receipt, descriptor_key: ration.receipt}
                            - metadata:
                                descriptor_key: ration.cost
                                metadata_key: {key: ration, path: [key: cost]}
                                skip_if_absent: true
                http_filters:
                  - name: envoy.filters.http.header_mutation # ration removes them too, but only if it answers
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations: [remove: ration-holder, remove: ration-key-id, remove: ration-plan, remove: ration-receipt]
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      encode_raw_headers: true # keeps repeated headers apart
                      failure_mode_allow: false # true lets every request through while ration is away
                      status_on_error: {code: ServiceUnavailable}
                      grpc_service:
                        envoy_grpc: {cluster_name: ration}
                        retry_policy: # on another server, and only where nothing can have been charged
                          retry_on: connect-failure,refused-stream,reset-before-request
                          num_retries: 3
                          retry_back_off: {base_interval: 0.001s}
                          host_selection_retry_max_attempts: 5
                          retry_host_predicate:
                            - name: envoy.retry_host_predicates.previous_hosts
                              typed_config:
                                "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                        timeout: 0.25s
                        initial_metadata:
                          - {key: authorization, value: Bearer YOUR-GATEWAY-TOKEN}
                  - name: envoy.filters.http.ratelimit # only for the end of a request
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.25s
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: ration}
                          retry_policy: {retry_on: "connect-failure,refused-stream,reset,unavailable", num_retries: 3, retry_back_off: {base_interval: 0.01s}}
                          initial_metadata:
                            - {key: authorization, value: Bearer YOUR-GATEWAY-TOKEN}
                  - name: envoy.filters.http.header_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
                      response_rules:
                        - header: ration-cost
                          on_header_present: {metadata_namespace: ration, key: cost}
                          remove: true
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: api
      type: STRICT_DNS
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}
    - name: ration
      type: STRICT_DNS
      health_checks:
        - grpc_health_check: {}
          timeout: 1s
          interval: 1s
          no_traffic_interval: 1s
          unhealthy_threshold: 2
          healthy_threshold: 1
      common_lb_config:
        healthy_panic_threshold: {value: 1} # try the unhealthy only if all are
      circuit_breakers:
        thresholds: [{max_retries: 1024}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: ration
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    # Or, with `type: STATIC` above, pipe: {path: /run/ration/grpc.sock}
                    socket_address: {address: 127.0.0.1, port_value: 8471}
