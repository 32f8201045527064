# Traefik in front of an API, asking ration about every request. This is dynamic configuration, for
# the file provider. Change the two addresses, and the token if ration has any.
#
# Two settings belong in Traefik's static configuration:
# - Behind a load balancer, give the entry point the policy's trusted_proxies too, or it drops the
#   client's address: --entrypoints.web.forwardedHeaders.trustedIPs=10.0.0.0/8
# - For a log that `ration replay` reads: --accesslog. Traefik logs each query, so with the
#   policy's key_parameters add --accesslog.fields.names.RequestPath=drop, and do without replay.
#
# Traefik cannot pass ration's headers to the client on a 200. It hands them to the back end, which
# can copy them into its response.
http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [ration-headers, ration]
      service: api
    # A preflight needs no key, so ration has to see if it brings a body.
    api-preflight:
      rule: PathPrefix(`/`) && Method(`OPTIONS`)
      middlewares: [ration-headers, ration-with-body]
      service: api
  middlewares:
    ration-headers:
      headers:
        customRequestHeaders:
          Ration-Token: YOUR-GATEWAY-TOKEN
          # A load balancer passes these on from the client, and trustForwardHeader would believe them.
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Forwarded-Uri: ""
        customResponseHeaders:
          X-Ration-Caller: ""
          Ration-Receipt: ""
    ration:
      forwardAuth: &ration
        address: http://127.0.0.1:8470/v1/auth/logged
        trustForwardHeader: true # only with ration-headers before it
        headerField: X-Ration-Caller # the user in the access log
        # Headers that match are first removed from the request: the token, and a client's forgeries.
        authResponseHeadersRegex: (?i)^(ration|ratelimit|x-ratelimit|x-request-id|x-forwarded-host|access-control-expose)
    ration-with-body:
      forwardAuth:
        <<: *ration
        forwardBody: true
        maxBodySize: 1048576
  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
