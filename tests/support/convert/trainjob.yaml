apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: llama}
spec:
  runtimeRef: {name: torch}
  suspend: true
  initializer:
    dataset: {storageUri: "hf://example/corpus"}
  trainer:
    numNodes: 4
    numProcPerNode: 3
    command: [torchrun, tune.py]
    env:
      - {name: NCCL_DEBUG, value: INFO}
    resourcesPerNode:
      limits: {nvidia.com/mig-1g.10gb: 1}
  runtimePatches:
    - manager: example.com/team
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        serviceAccountName: tuner
                        containers:
                          - name: node
                            volumeMounts:
                              - {name: cache, mountPath: /cache}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      failurePolicy: {maxRestarts: 7}
      replicatedJobs:
        - name: dataset-initializer
          template: {spec: {template: {spec: {containers: [{name: fetch, image: "example.com/fetch:1"}]}}}}
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  volumes:
                    - {name: cache, emptyDir: {}}
                  containers:
                    - name: node
                      image: example.com/torch:2
                      command: [pip, list]
                      env:
                        - {name: NCCL_DEBUG, value: WARN}
                        - {name: HF_HOME, value: /cache}
                      resources:
                        limits: {memory: 8Gi}
