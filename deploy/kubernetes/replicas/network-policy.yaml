apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ration
spec:
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 6379}, {port: 6380}] # Valkey
    - ports: [{port: 11000, endPort: 13047}] # the nodes of a Memorystore cluster
