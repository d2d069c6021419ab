# Generated from dev/generate by `make generate`. Do not edit.
groups:
- name: trainwarden-jobs
  rules:
  - alert: TrainingJobStalled
    expr: max by (namespace, trainingjob) (trainwarden_job_stalled) == 1 or max by (namespace, trainingjob) (increase(trainwarden_job_attempts_ended_total{reason="Stalled"}[10m]))
      > 0
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: TrainingJob {{ $labels.namespace }}/{{ $labels.trainingjob }} is stalled, or was stopped for a stall
        in the last 10 minutes.
      description: 'Run: kubectl trainwarden status -n {{ $labels.namespace }} {{ $labels.trainingjob }}'
  - alert: TrainingJobDiverged
    expr: max by (namespace, trainingjob) (trainwarden_job_diagnosis{cause="ModelDiverged"}) == 1 and on (namespace,
      trainingjob) trainwarden_job_phase{phase="Running"}
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: The model of TrainingJob {{ $labels.namespace }}/{{ $labels.trainingjob }} has diverged, but the
        job is still running.
      description: 'Run: kubectl trainwarden status -n {{ $labels.namespace }} {{ $labels.trainingjob }}'
  - alert: WorkerMetricsMissing
    expr: min by (namespace, trainingjob) (up{trainingjob!="",worker!=""}) == 0
    for: 10m
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: Prometheus cannot scrape a worker of TrainingJob {{ $labels.namespace }}/{{ $labels.trainingjob }}.
      description: Allow Prometheus to reach TCP port 9478 of the job's pods. Stalls are still detected.
- name: trainwarden-fleet
  rules:
  - alert: UnusedResources
    expr: max by (monitor, node) (trainwarden_node_state{state="Idle"}) == 1
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: The GPUs of node {{ $labels.node }} are idle.
      description: 'Give it work, or give GPUMonitor {{ $labels.monitor }} a pool that turns it off. Run: kubectl
        trainwarden top'
  - alert: GPUFault
    expr: max by (monitor, node) (trainwarden_node_gpu_fault) == 1 or min by (monitor, node) (trainwarden_gpu_healthy)
      == 0
    labels:
      severity: critical
      service: trainwarden
    annotations:
      summary: A GPU of node {{ $labels.node }} has a hardware fault.
      description: 'Reset or replace it. Run: kubectl describe gpumonitor {{ $labels.monitor }}'
  - alert: GPUMetricsMissing
    expr: max by (monitor) (trainwarden_monitor_condition{condition="MetricsAvailable"}) == 0
    for: 5m
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: GPUMonitor {{ $labels.monitor }} has no GPU readings, so it cannot detect idle nodes or faults.
      description: 'Run: kubectl describe gpumonitor {{ $labels.monitor }}'
  - alert: GPUMetricsMissing
    expr: max by (monitor, node) (trainwarden_node_state{state="Unknown"}) == 1 unless on (monitor, node) trainwarden_gpu_utilization_ratio
      unless on (monitor) max by (monitor) (trainwarden_monitor_condition{condition="MetricsAvailable"}) == 0
    for: 15m
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: Node {{ $labels.node }} has no GPU readings.
      description: 'Check the node and its exporter. Run: kubectl describe gpumonitor {{ $labels.monitor }}'
  - alert: GPUPoolStuck
    expr: max by (monitor, node, state) (trainwarden_node_state{state=~"Draining|Starting"}) == 1
    for: 20m
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: Node {{ $labels.node }} has been {{ $labels.state }} for over 20 minutes.
      description: 'Run: kubectl describe gpumonitor {{ $labels.monitor }}'
  - alert: GPUPoolStuck
    expr: max by (monitor) (trainwarden_monitor_condition{condition="Ready"}) == 0 and on (monitor) max by (monitor)
      (trainwarden_monitor_condition{condition="MetricsAvailable"}) == 1
    for: 15m
    labels:
      severity: warning
      service: trainwarden
    annotations:
      summary: GPUMonitor {{ $labels.monitor }} cannot turn its nodes off or on.
      description: 'Run: kubectl describe gpumonitor {{ $labels.monitor }}'
  - alert: TrainwardenOperatorDown
    expr: absent(trainwarden_leader == 1)
    for: 5m
    labels:
      severity: critical
      service: trainwarden
    annotations:
      summary: The trainwarden operator has no leader, or Prometheus does not scrape it.
      description: 'Running jobs continue, but no job is started or restarted, and no node is turned off or on.
        Run: kubectl trainwarden doctor'
