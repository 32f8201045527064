# An API for language models. A call names its model in the attribute `model`, and may give an
# estimate of its tokens as its cost. When the response ends, the back end reports the true totals:
# with Settle, or under nginx and Envoy in a response header,
#   Ration-Cost: input_tokens=812, output_tokens=96

limits:
  requests:
    rate: 60/minute
    per: [org, attributes.model] # Check the model's name before you pass it on.
    routes: &calls [POST /v1/chat/**, POST /v1/completions]
  input_tokens:
    rate: 40_000/minute
    burst: 40_000
    per: [org, attributes.model]
    routes: *calls
    unit: input_tokens
    settle_within: 30m # A longer stream reports as it goes, with keep_open.
  output_tokens: # With no estimate, a call passes while any are left, and may leave a debt.
    rate: 8_000/minute
    burst: 8_000
    per: [org, attributes.model]
    routes: *calls
    unit: output_tokens
  streams: # Of all models together.
    concurrent: 4
    per: org
    routes: *calls
    settle_within: 10m # How long a gateway that dies keeps a slot.

plans:
  trial: {paid: false}
  scale:
    limits:
      requests: 4_000/minute
      input_tokens: 2_000_000/minute
      output_tokens: 400_000/minute
      streams: {concurrent: 200}
default_plan: trial
