# /etc/rancher/k3s/config.yaml, on the server. docs/k3s.md has the steps.
disable: [traefik, servicelb, local-storage, metrics-server]
# Longhorn keeps its replicas on nodes with this label, so that GPU nodes can be turned off.
node-label: [node.longhorn.io/create-default-disk=true]
