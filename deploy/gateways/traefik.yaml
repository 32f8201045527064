# Traefik in front of an API, asking ration about every request. This is dynamic configuration, for
# the file provider. Change the two addresses, and the token if ration has any.
#
# Traefik cannot pass ration's headers to the client on a 200. It hands them to the back end, which
# can copy them into its response.

http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [ration-token, ration]
      service: api

  middlewares:
    ration-token:
      headers:
        customRequestHeaders:
          Ration-Token: YOUR-GATEWAY-TOKEN
    ration:
      forwardAuth:
        address: http://127.0.0.1:8470/v1/auth
        trustForwardHeader: false
        # Headers that match are first removed from the request: the token, and a client's forgeries.
        authResponseHeadersRegex: (?i)^(ration|ratelimit|x-ratelimit|x-request-id)

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
