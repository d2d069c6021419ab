apiVersion: apps/v1
kind: Deployment
metadata:
  name: pushgateway
spec:
  selector: {matchLabels: {app: pushgateway}}
  template:
    metadata: {labels: {app: pushgateway}}
    spec:
      containers:
        - name: pushgateway
          image: prom/pushgateway:v1.11.2
          readinessProbe:
            httpGet: {path: /-/ready, port: 9091}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: pushgateway
spec:
  selector: {app: pushgateway}
  ports: [{port: 9091}]
