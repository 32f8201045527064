# The old pods have this label too, so they answer until ration is ready.
apiVersion: v1
kind: Service
metadata:
  name: ratelimit
  labels: {app: ratelimit}
spec:
  selector: {app: ratelimit}
  ports:
    - {name: http-port, port: 8080, targetPort: 8080}
    - {name: grpc-port, port: 8081, targetPort: 8081}
