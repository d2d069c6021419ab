# Generated from dev/generate by `make generate`. Do not edit.
sampleLimit: 200
endpoint:
  port: trainwarden
  relabelings:
  - action: keep
    sourceLabels:
    - __meta_kubernetes_pod_phase
    regex: Running
  - action: replace
    sourceLabels:
    - __meta_kubernetes_pod_label_trainwarden_dev_job
    targetLabel: trainingjob
  - action: replace
    sourceLabels:
    - __meta_kubernetes_pod_label_batch_kubernetes_io_job_completion_index
    targetLabel: worker
  - action: replace
    sourceLabels:
    - __meta_kubernetes_pod_node_name
    targetLabel: node
  metricRelabelings:
  - action: keep
    sourceLabels:
    - __name__
    regex: trainwarden_worker_.+
