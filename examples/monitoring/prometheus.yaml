# Generated from dev/generate by `make generate`. Do not edit.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
- rules.yaml
alerting:
  alertmanagers:
  - static_configs:
    - targets:
      - alertmanager:9093
scrape_configs:
- job_name: trainwarden-operator
  honor_labels: true
  kubernetes_sd_configs:
  - role: pod
    namespaces:
      names:
      - trainwarden
  relabel_configs:
  - action: keep
    source_labels:
    - __meta_kubernetes_pod_label_app_kubernetes_io_name
    regex: trainwarden
  - action: keep
    source_labels:
    - __meta_kubernetes_pod_container_port_name
    regex: metrics
  - action: keep
    source_labels:
    - __meta_kubernetes_pod_phase
    regex: Running
- job_name: trainwarden-workers
  sample_limit: 200
  kubernetes_sd_configs:
  - role: pod
    selectors:
    - role: pod
      label: trainwarden.dev/job
  relabel_configs:
  - action: keep
    source_labels:
    - __meta_kubernetes_pod_container_port_name
    regex: trainwarden
  - action: replace
    source_labels:
    - __meta_kubernetes_namespace
    target_label: namespace
  - action: replace
    source_labels:
    - __meta_kubernetes_pod_name
    target_label: pod
  - action: keep
    source_labels:
    - __meta_kubernetes_pod_phase
    regex: Running
  - action: replace
    source_labels:
    - __meta_kubernetes_pod_label_trainwarden_dev_job
    target_label: trainingjob
  - action: replace
    source_labels:
    - __meta_kubernetes_pod_label_batch_kubernetes_io_job_completion_index
    target_label: worker
  - action: replace
    source_labels:
    - __meta_kubernetes_pod_node_name
    target_label: node
  metric_relabel_configs:
  - action: keep
    source_labels:
    - __name__
    regex: trainwarden_worker_.+
