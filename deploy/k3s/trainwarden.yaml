# /var/lib/rancher/k3s/server/manifests/trainwarden.yaml, on the server. docs/k3s.md has the steps.
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: trainwarden
  namespace: kube-system
spec:
  # k3s serves this from /var/lib/rancher/k3s/server/static.
  chart: https://%{KUBERNETES_API}%/static/charts/trainwarden-0.1.0.tgz
  targetNamespace: trainwarden
  createNamespace: true
  # The default answers a failed upgrade by uninstalling.
  failurePolicy: abort
  # Your image, then the chart's values-k3s.yaml.
  valuesContent: |
    image:
      repository: example.com/trainwarden
    runtimeClass:
      cuda: nvidia
    nodeSelector:
      node-role.kubernetes.io/control-plane: "true"
    tolerations:
      - {key: CriticalAddonsOnly, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
