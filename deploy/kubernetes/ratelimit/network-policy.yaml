# Any pod may ask, as before. A sidecar has to get out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ration
spec:
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {}}]
      ports: [{port: http}, {port: grpc}]
    - from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: ration-admin, operator: Exists}]
      ports: [{port: admin}]
