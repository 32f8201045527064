# The ready policies in deploy/policies, beyond the schemes. A `policy` here is the name of one.

- name: github - an hour for each user, with its headers, and sixty calls for an address
  policy: like-github
  steps:
    - at: 600
      consume: {holder: a, method: GET, path: /user}
      times: 2
      headers:
        X-RateLimit-Limit: "5000"
        X-RateLimit-Remaining: "4998"
        X-RateLimit-Used: "2"
        X-RateLimit-Reset: "1798765200"
        X-RateLimit-Resource: core
    - {consume: {holder: a, method: GET, path: /rate_limit}, remaining: {points: 897, concurrent: 97, cpu: 90000}}
    - {consume: {holder: b, plan: enterprise, method: GET, path: /user}, headers: {X-RateLimit-Limit: "15000"}}
    - {consume: {ip: 192.0.2.1, method: GET, path: /users/a}, times: 61, passes: 60, status: 429}

- name: github - a write costs five points, and content and CPU time have limits of their own
  policy: like-github
  steps:
    - {at: 0, consume: &edit {holder: a, method: PATCH, path: /repos/a/b/issues/1}, times: 101, passes: 100, exceeded: [concurrent]}
    - {at: 59, consume: {holder: b, method: POST, path: /repos/a/b/pulls}, times: 81, passes: 80, exceeded: [content_a_minute]}
    - {at: 60, consume: *edit, remaining: {core: 4899, points: 895, concurrent: 99, cpu: 90000}}
    - {consume: {holder: a, method: GET, path: /user, request_id: slow}, receipt: true}
    - {settle: {receipt: slow, cost: {cpu_ms: 91000}}, result: SETTLED}
    - {consume: {holder: a, method: GET, path: /user}, exceeded: [cpu], headers: {Retry-After: "60"}}

- name: llm - each model has its tokens, and all share the streams
  policy: llm-api
  steps:
    - at: 0
      consume: &big {holder: a, method: POST, path: /v1/chat/completions, attributes: {model: big}, request_id: r, cost: {input_tokens: 9000}}
      remaining: {requests: 59, input_tokens: 31000, output_tokens: 8000, streams: 3}
      headers:
        RateLimit-Policy: '"requests";q=60;w=60, "input_tokens";q=40000;w=60, "output_tokens";q=8000;w=60, "streams";q=4;qu="concurrent-requests"'
        X-RateLimit-Remaining: "59"
    - {settle: {receipt: r, cost: {input_tokens: 1000, output_tokens: 9000}}, result: SETTLED}
    - {consume: *big, exceeded: [output_tokens], remaining: {requests: 59, input_tokens: 39000, output_tokens: 0, streams: 4}}
    - {consume: {<<: *big, attributes: {model: small}, cost: {}}, times: 5, passes: 4, exceeded: [streams], wait_ms: 1000}
    - {consume: {<<: *big, holder: b, plan: scale}, times: 201, passes: 200}

- name: logins - successes are free, and five failures shut an account for every address
  policy: failed-logins
  steps:
    - {at: 0, consume: &try {ip: 192.0.2.1, method: POST, path: /login, attributes: {account: a}, request_id: r}, passes: 1}
    - {at: 1, settle: {receipt: r, cost: {requests: 0}}, result: SETTLED}
    - {consume: *try, times: 6, passes: 5, exceeded: [failures_by_account]}
    - {consume: {<<: *try, ip: 192.0.2.2}, outcome: RATE_LIMITED, headers: {RateLimit: null}}
    - {consume: {<<: *try, attributes: {}}, times: 16, passes: 15, exceeded: [failures_by_address]}

- name: shopify - a bucket for each app on each store, sized by the store's plan
  policy: like-shopify
  steps:
    - {at: 0, consume: &app {holder: app-on-a, org: a}, times: 39, headers: {X-Shopify-Shop-Api-Call-Limit: 39/40}}
    - {at: 10, check: *app, headers: {X-Shopify-Shop-Api-Call-Limit: 19/40}}
    - {consume: *app, times: 22, passes: 21, headers: {Retry-After: "1"}}
    - {consume: {holder: app-on-b, org: b, plan: plus}, headers: {X-Shopify-Shop-Api-Call-Limit: 1/400}}

- name: discord - each channel apart, fifty a second in all, and a ban for invalid requests
  policy: like-discord
  steps:
    - at: 0
      consume: {holder: bot, ip: 192.0.2.1, method: POST, path: /api/v10/channels/1/messages}
      times: 6
      passes: 5
      body: {retry_after: 5}
    - {consume: {holder: bot, ip: 192.0.2.1, method: POST, path: /api/v10/channels/2/messages}, status: 200}
    - {consume: {holder: bot, ip: 192.0.2.1, path: /api/v10/users/@me}, times: 45, passes: 44, exceeded: [global]}
    - {at: 10, charge: {invalid_key: true, ip: 192.0.2.1, cost: {invalid: 10000}}, remaining: {invalid: 0}}
    - {consume: {holder: bot, ip: 192.0.2.1, path: /api/v10/users/@me}, exceeded: [invalid], wait_ms: 600000}

- name: a comment also draws from the budget that it shares with its twin in the app
  policy: token-buckets
  steps:
    - at: 0
      consume: {holder: a, method: POST, path: /api/v1/tasks/7/comments}
      times: 31
      passes: 30
      remaining: {general: 170, comments: 0}
      body_text: '{"error":"Rate limit exceeded"}'

- name: a 401 says how to authenticate, as HTTP demands
  policy: starter
  steps:
    - {consume: {path: /v1/items}, status: 401, headers: {WWW-Authenticate: Bearer}}
    - {consume: {holder: a, path: /v1/items}, status: 200, headers: {WWW-Authenticate: null}}

- name: three plans - Free stops, Pro pays from its wallet, and Enterprise goes on
  policy: three-plans
  steps:
    - {consume: {holder: f, org: f, cost: {tokens: 60000}}, times: 2, passes: 1, status: 429}
    - {grant: {org: p, limit: wallet, amount: 1500000, id: x}}
    - {consume: {holder: p, org: p, plan: pro, cost: {tokens: 3000000}}, times: 3, passes: 2, status: 402, headers: {X-Credit-Left: "500000"}}
    - {consume: {holder: e, org: e, plan: enterprise, cost: {tokens: 30000000}}, times: 3, passes: 3}
    - {consume: {holder: e, org: e, plan: enterprise, subscription: canceled}, status: 429}
    - {consume: {api_key: guess, ip: 192.0.2.1}, times: 21, status: 429, wait_ms: 60000}
