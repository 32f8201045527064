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
                common_http_protocol_options:
                  headers_with_underscores_action: DROP_HEADER # some back ends read _ as -
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: api}
                      request_headers_to_remove: [ration-holder, ration-key-id, ration-plan, ration-token]
                      request_headers_to_add: # if there are several keys, the one that was checked
                        - header: {key: x-api-key, value: "%REQ(x-api-key)%"}
                          append_action: OVERWRITE_IF_EXISTS
                      # An entry that is named like a field of a call sets it. Any other is an attribute.
                      rate_limits:
                        - actions:
                            - remote_address: {}
                            - request_headers: {header_name: ":method", descriptor_key: method}
                            - request_headers: {header_name: ":path", descriptor_key: path}
                            - request_headers: {header_name: authorization, descriptor_key: api_key, skip_if_absent: true}
                            - request_headers: {header_name: x-api-key, descriptor_key: api_key, skip_if_absent: true}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.25s
                      failure_mode_deny: true # Envoy lets everything through otherwise
                      status_on_error: {code: ServiceUnavailable}
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: ration}
                          initial_metadata:
                            - {key: authorization, value: Bearer YOUR-GATEWAY-TOKEN}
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
                    socket_address: {address: 127.0.0.1, port_value: 8471}
