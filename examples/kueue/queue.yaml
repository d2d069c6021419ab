apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: nvidia
spec:
  nodeLabels: {nvidia.com/gpu.present: "true"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
spec:
  namespaceSelector: {}
  resourceGroups:
    # The collector asks for CPU and memory, and Kueue admits no pod that asks for what its queue leaves out.
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: nvidia
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 2}
            - {name: cpu, nominalQuota: 32}
            - {name: memory, nominalQuota: 128Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: research
spec:
  clusterQueue: research
