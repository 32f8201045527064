# Envoy in front of an API, asking ration as its rate-limit service. Here every refusal has the
# status 429; envoy-ext-authz.yaml tells 401 and 403 apart. Change the three addresses, and the
# token if ration has any.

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
                          user: "%DYNAMIC_METADATA(envoy.filters.http.ratelimit:caller)%"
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
                      routes:
                        - match: {prefix: /}
                          route: {cluster: api, timeout: 0s} # or Envoy cuts a stream after 15 s
                      request_headers_to_remove: [ration-holder, ration-key-id, ration-plan, ration-token]
                      request_headers_to_add:
                        - header: {key: x-forwarded-for, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                        - header: {key: x-api-key, value: "%REQ(x-api-key)%"} # if there are several, the first
                          append_action: OVERWRITE_IF_EXISTS
                      # An entry that is named like a field of a call sets it. Any other is an attribute.
                      rate_limits:
                        - actions:
                            - metadata:
                                descriptor_key: remote_address
                                metadata_key: {key: ration, path: [key: peer]}
                                default_value: "unix:" # without a value, Envoy would not ask at all
                            - request_headers: {header_name: ":method", descriptor_key: method}
                            - request_headers: {header_name: ":authority", descriptor_key: host, skip_if_absent: true}
                            - request_headers: {header_name: ":path", descriptor_key: path, skip_if_absent: true}
                            - metadata:
                                descriptor_key: ration.headers
                                metadata_key: {key: ration, path: [key: headers]}
                                default_value: "ration-has-body:1"
                        # When a request with a receipt ends: frees its slots, or settles its Ration-Cost.
                        - apply_on_stream_done: true
                          actions:
                            - request_headers: {header_name: ration-receipt, descriptor_key: ration.receipt}
                            - metadata:
                                descriptor_key: ration.cost
                                metadata_key: {key: ration, path: [key: cost]}
                                skip_if_absent: true
                http_filters:
                  # No action can send all headers, and the policy says which of them count.
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          function envoy_on_request(request)
                            request:headers():remove("ration-receipt")
                            -- A preflight needs no key, so ration has to know if it brings a body.
                            local body = request:headers():get(":method") == "OPTIONS" and request:body()
                            local lines = {"ration-has-body:" .. (body and body:length() or 0)}
                            for name, value in pairs(request:headers()) do
                              if name:sub(1, 1) ~= ":" and name ~= "cookie" then
                                lines[#lines + 1] = name .. ":" .. value
                              end
                            end
                            local stream = request:streamInfo()
                            local peer = stream:downstreamRemoteAddress()
                            stream:dynamicMetadata():set("ration", "peer", peer:match("^[%d[]") and peer or "unix:")
                            stream:dynamicMetadata():set("ration", "headers", table.concat(lines, "\n"))
                          end
                          -- Where the back end sends a header too, the client gets only ration's.
                          function envoy_on_response(response)
                            local sent = response:streamInfo():dynamicMetadata():get("envoy.filters.http.ratelimit")
                            for name, value in pairs(sent or {}) do
                              if name ~= "caller" then response:headers():replace(name, value) end
                            end
                          end
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.25s
                      rate_limited_as_resource_exhausted: true
                      failure_mode_deny: true # Envoy lets everything through otherwise
                      status_on_error: {code: ServiceUnavailable}
                      rate_limit_service:
                        transport_api_version: V3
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
