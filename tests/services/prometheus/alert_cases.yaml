# For `promtool test rules`. Each case has series that must fire beside series that must not.
rule_files: [../../../examples/monitoring/rules.yaml]
evaluation_interval: 1m
tests:
  - name: an idle node fires once, whichever replica reports it, and resolves
    interval: 1m
    input_series:
      - series: trainwarden_node_state{monitor="m",node="idle",state="Idle",instance="a"}
        values: _x10 1 1 1 stale
      - series: trainwarden_node_state{monitor="m",node="idle",state="Idle",instance="b"}
        values: _x12 1 1 stale
      - {series: 'trainwarden_node_state{monitor="m",node="busy",state="Busy"}', values: 1x20}
      - {series: 'trainwarden_node_state{monitor="m",node="unread",state="Unknown"}', values: 1x20}
      - {series: 'trainwarden_node_state{monitor="m",node="off",state="Off"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: UnusedResources}
      - eval_time: 12m
        alertname: UnusedResources
        exp_alerts:
          - exp_labels: {monitor: m, node: idle, severity: warning, service: trainwarden}
            exp_annotations:
              summary: The GPUs of node idle are idle.
              description: "Give it work, or give GPUMonitor m a pool that turns it off. Run: kubectl trainwarden top"
      - {eval_time: 15m, alertname: UnusedResources}

  - name: a stall fires whether it lasts or is healed between scrapes
    interval: 1m
    input_series:
      - {series: 'trainwarden_job_stalled{namespace="n",trainingjob="hung"}', values: 0 0 1x20}
      - {series: 'trainwarden_job_stalled{namespace="n",trainingjob="healed"}', values: 0x20}
      - series: trainwarden_job_attempts_ended_total{namespace="n",trainingjob="healed",reason="Stalled"}
        values: 0 0 1x20
      - series: trainwarden_job_attempts_ended_total{namespace="n",trainingjob="evicted",reason="Disrupted"}
        values: 0 0 1x20
      - series: trainwarden_job_attempts_ended_total{namespace="n",trainingjob="operator-restart",reason="Stalled"}
        values: 3 3 0x20
    alert_rule_test:
      - {eval_time: 1m, alertname: TrainingJobStalled}
      - eval_time: 3m
        alertname: TrainingJobStalled
        exp_alerts:
          - &hung
            exp_labels: {namespace: n, trainingjob: hung, severity: warning, service: trainwarden}
            exp_annotations:
              summary: TrainingJob n/hung is stalled, or was stopped for a stall in the last 10 minutes.
              description: "Run: kubectl trainwarden status -n n hung"
          - exp_labels: {namespace: n, trainingjob: healed, severity: warning, service: trainwarden}
            exp_annotations:
              summary: TrainingJob n/healed is stalled, or was stopped for a stall in the last 10 minutes.
              description: "Run: kubectl trainwarden status -n n healed"
      - {eval_time: 14m, alertname: TrainingJobStalled, exp_alerts: [*hung]}

  - name: divergence fires only while the job runs
    interval: 1m
    input_series:
      - {series: 'trainwarden_job_diagnosis{namespace="n",trainingjob="nan",cause="ModelDiverged"}', values: 1x9}
      - {series: 'trainwarden_job_phase{namespace="n",trainingjob="nan",phase="Running"}', values: 1x4 stale}
      - {series: 'trainwarden_job_phase{namespace="n",trainingjob="nan",phase="Failed"}', values: _x5 1x4}
      - {series: 'trainwarden_job_diagnosis{namespace="n",trainingjob="slow",cause="Storage"}', values: 1x9}
      - {series: 'trainwarden_job_phase{namespace="n",trainingjob="slow",phase="Running"}', values: 1x9}
    alert_rule_test:
      - eval_time: 2m
        alertname: TrainingJobDiverged
        exp_alerts:
          - exp_labels: {namespace: n, trainingjob: nan, severity: warning, service: trainwarden}
            exp_annotations:
              summary: The model of TrainingJob n/nan has diverged, but the job is still running.
              description: "Run: kubectl trainwarden status -n n nan"
      - {eval_time: 7m, alertname: TrainingJobDiverged}

  - name: a fault fires once for each node
    interval: 1m
    input_series:
      - {series: 'trainwarden_node_gpu_fault{monitor="m",node="new"}', values: 1x5}
      - {series: 'trainwarden_gpu_healthy{monitor="m",node="new",gpu="0"}', values: 0x5}
      - {series: 'trainwarden_gpu_healthy{monitor="m",node="old",gpu="0"}', values: 1x5}
      - {series: 'trainwarden_gpu_healthy{monitor="m",node="old",gpu="1"}', values: 0x5}
      - {series: 'trainwarden_gpu_healthy{monitor="m",node="sound",gpu="0"}', values: 1x5}
    alert_rule_test:
      - eval_time: 1m
        alertname: GPUFault
        exp_alerts:
          - exp_labels: {monitor: m, node: new, severity: critical, service: trainwarden}
            exp_annotations:
              summary: A GPU of node new has a hardware fault.
              description: "Reset or replace it. Run: kubectl describe gpumonitor m"
          - exp_labels: {monitor: m, node: old, severity: critical, service: trainwarden}
            exp_annotations:
              summary: A GPU of node old has a hardware fault.
              description: "Reset or replace it. Run: kubectl describe gpumonitor m"

  - name: a blind monitor is one alert, not one for each node and not a stuck pool
    interval: 1m
    input_series:
      - series: trainwarden_monitor_condition{monitor="blind",condition="MetricsAvailable",reason="Unreachable"}
        values: 0x2 stale
      - series: trainwarden_monitor_condition{monitor="blind",condition="MetricsAvailable",reason="NoExporter"}
        values: _x3 0x20
      - {series: 'trainwarden_monitor_condition{monitor="blind",condition="Ready"}', values: 0x20}
      - {series: 'trainwarden_node_state{monitor="blind",node="a",state="Unknown"}', values: 1x20}
      - {series: 'trainwarden_monitor_condition{monitor="m",condition="MetricsAvailable"}', values: 1x20}
      - {series: 'trainwarden_node_state{monitor="m",node="unread",state="Unknown"}', values: 1x20}
      - {series: 'trainwarden_node_state{monitor="m",node="newly-quiet",state="Unknown"}', values: 1x20}
      - {series: 'trainwarden_gpu_utilization_ratio{monitor="m",node="newly-quiet",gpu="0"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: GPUMetricsMissing}
      - eval_time: 6m
        alertname: GPUMetricsMissing
        exp_alerts:
          - &blind
            exp_labels: {monitor: blind, severity: warning, service: trainwarden}
            exp_annotations:
              summary: GPUMonitor blind has no GPU readings, so it cannot detect idle nodes or faults.
              description: "Run: kubectl describe gpumonitor blind"
      - eval_time: 16m
        alertname: GPUMetricsMissing
        exp_alerts:
          - *blind
          - exp_labels: {monitor: m, node: unread, severity: warning, service: trainwarden}
            exp_annotations:
              summary: Node unread has no GPU readings.
              description: "Check the node and its exporter. Run: kubectl describe gpumonitor m"
      - {eval_time: 19m, alertname: GPUPoolStuck}

  - name: a worker that cannot be scraped
    interval: 1m
    input_series:
      - {series: 'up{namespace="n",trainingjob="shut",worker="0"}', values: 1x20}
      - {series: 'up{namespace="n",trainingjob="shut",worker="1"}', values: 0x20}
      - {series: 'up{namespace="n",trainingjob="starting",worker="0"}', values: 0 0 1x20}
      - {series: 'up{namespace="n",job="unrelated"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WorkerMetricsMissing}
      - eval_time: 11m
        alertname: WorkerMetricsMissing
        exp_alerts:
          - exp_labels: {namespace: n, trainingjob: shut, severity: warning, service: trainwarden}
            exp_annotations:
              summary: Prometheus cannot scrape a worker of TrainingJob n/shut.
              description: Allow Prometheus to reach TCP port 9478 of the job's pods. Stalls are still detected.

  - name: a pool is stuck when a node does not arrive or the provider refuses
    interval: 1m
    input_series:
      - {series: 'trainwarden_node_state{monitor="m",node="dead",state="Starting"}', values: 1x30}
      - {series: 'trainwarden_node_state{monitor="m",node="slow",state="Starting"}', values: 1x12 stale}
      - {series: 'trainwarden_node_state{monitor="m",node="off",state="Off"}', values: 1x30}
      - {series: 'trainwarden_monitor_condition{monitor="denied",condition="Ready"}', values: 0x30}
      - {series: 'trainwarden_monitor_condition{monitor="denied",condition="MetricsAvailable"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: GPUPoolStuck}
      - eval_time: 21m
        alertname: GPUPoolStuck
        exp_alerts:
          - exp_labels: {monitor: m, node: dead, state: Starting, severity: warning, service: trainwarden}
            exp_annotations:
              summary: Node dead has been Starting for over 20 minutes.
              description: "Run: kubectl describe gpumonitor m"
          - exp_labels: {monitor: denied, severity: warning, service: trainwarden}
            exp_annotations:
              summary: GPUMonitor denied cannot turn its nodes off or on.
              description: "Run: kubectl describe gpumonitor denied"

  - name: the operator is down when none leads, but not in a handover
    interval: 1m
    input_series:
      - {series: 'trainwarden_leader{instance="a"}', values: 1x4 stale}
      - {series: 'trainwarden_leader{instance="b"}', values: 0x6 1x4 0x7 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: TrainwardenOperatorDown}
      - {eval_time: 15m, alertname: TrainwardenOperatorDown}
      - eval_time: 18m
        alertname: TrainwardenOperatorDown
        exp_alerts: &down
          - exp_labels: {severity: critical, service: trainwarden}
            exp_annotations:
              summary: The trainwarden operator has no leader, or Prometheus does not scrape it.
              description: "Running jobs continue, but no job is started or restarted, and no node is turned off or on. Run: kubectl trainwarden doctor"
      - {eval_time: 30m, alertname: TrainwardenOperatorDown, exp_alerts: *down}
