apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ration
spec:
  template:
    metadata:
      labels: {app: ratelimit}
    spec:
      containers:
        - name: ration
          env:
            - {name: RATION_RATELIMIT_CONFIG, value: /etc/ratelimit}
            - {name: RATION_POLICY, value: ""} # To use ../base/policy.yaml too, remove this line.
            - {name: RATION_HTTP, value: ":8080"}
            - {name: RATION_GRPC, value: ":8081"}
            # The private ranges, and a sidecar. Add your pods' range if it is another.
            - {name: RATION_TRUST, value: "10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,127.0.0.0/8"}
            # It makes its own tokens, which `ration token` prints.
            - {name: RATION_TOKEN_FILE, $patch: delete}
            - {name: RATION_ADMIN_TOKEN_FILE, $patch: delete}
            - {name: RATION_METRICS_TOKEN_FILE, $patch: delete}
          ports:
            - {containerPort: 8470, $patch: delete}
            - {containerPort: 8471, $patch: delete}
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 8081}
          volumeMounts:
            - {mountPath: /run/ration, $patch: delete}
            - {name: ratelimit, mountPath: /etc/ratelimit, readOnly: true}
      volumes:
        - {name: tokens, $patch: delete}
        - name: ratelimit
          configMap: {name: ratelimit-config}
