# In place of envoyproxy/ratelimit and its Redis, as Istio's guide deploys them. It reads the ConfigMap
# ratelimit-config, and answers on the Service ratelimit. docs/from-ratelimit.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - service.yaml

patches:
  - path: stateful-set.yaml
  - path: network-policy.yaml
