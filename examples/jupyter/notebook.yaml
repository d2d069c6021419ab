apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jupyter-home
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jupyter
spec:
  strategy: {type: Recreate}  # a second pod would wait for the first one's GPU and volume
  selector: {matchLabels: {app: jupyter}}
  template:
    metadata: {labels: {app: jupyter}}
    spec:
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      securityContext: {runAsUser: 1000, runAsGroup: 100, fsGroup: 100}
      containers:
        - name: jupyter
          image: quay.io/jupyter/pytorch-notebook:cuda12-ubuntu-24.04
          args: [jupyter, lab, --ip=0.0.0.0, --no-browser]
          workingDir: /home/jovyan
          env: [{name: HOME, value: /home/jovyan}]
          resources:
            limits: {nvidia.com/gpu: 1}
          readinessProbe:
            httpGet: {path: /api, port: 8888}
            periodSeconds: 2
          volumeMounts: [{name: home, mountPath: /home/jovyan}]
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: jupyter-home}}
