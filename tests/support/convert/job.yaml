apiVersion: batch/v1
kind: Job
metadata: {name: resnet}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 2
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {containerName: main, operator: In, values: [42]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    spec:
      restartPolicy: Never
      subdomain: peers
      runtimeClassName: nvidia
      imagePullSecrets: [{name: registry}]
      containers:
        - {name: collector, image: "example.com/otel:1"}
        - name: main
          image: example.com/resnet:1
          command: [sh, -c]
          args:
            - |
              cd /données
              torchrun --node_rank=$JOB_COMPLETION_INDEX --master_addr=resnet-0.peers train.py
          env:
            - {name: CPUS, valueFrom: {resourceFieldRef: {containerName: main, resource: limits.cpu}}}
          resources:
            limits: {nvidia.com/gpu: 8}
