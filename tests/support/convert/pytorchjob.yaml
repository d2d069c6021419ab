apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: bert
  labels: {kueue.x-k8s.io/queue-name: research}
spec:
  nprocPerNode: "4"
  runPolicy:
    backoffLimit: 5
    activeDeadlineSeconds: 90061
    ttlSecondsAfterFinished: 600
    cleanPodPolicy: Running
    schedulingPolicy: {priorityClass: high, queue: gpus, scheduleTimeoutSeconds: 120}
  pytorchReplicaSpecs:
    Master:
      restartPolicy: OnFailure
      template:
        spec:
          nodeSelector: {pool: a100}
          tolerations: &tolerations
            - {key: dedicated, value: training, effect: NoSchedule}
          containers:
            - name: pytorch
              image: example.com/bert:1
              command: [torchrun, --node_rank=0, --master_addr=localhost, train.py]
              args: [--lr, 1e-4]
              env:
                - {name: RANK, value: "0"}
                - {name: SEED, value: 010}
                - {name: WANDB_MODE, value: online}
              resources: &resources
                requests: {cpu: 0.5, memory: 16Gi, nvidia.com/gpu: 2}
                limits: {nvidia.com/gpu: "2"}
              volumeMounts:
                - {name: corpus, mountPath: /data, subPath: en, readOnly: true}
                - {name: results, mountPath: /results}
          volumes:
            - {name: corpus, persistentVolumeClaim: {claimName: corpus}}
            - {name: results, nfs: {server: nfs.example.com, path: /results}}
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template:
        metadata:
          annotations: {sidecar.istio.io/inject: false}
        spec:
          nodeSelector: {pool: a100}
          tolerations: *tolerations
          containers:
            - name: logs
              image: example.com/shipper:1
            - name: pytorch
              image: example.com/bert:1
              command: [torchrun, --node_rank=1, --master_addr=bert-master-0.team.svc, train.py]
              args: [--lr, 1e-4]
              env:
                - {name: RANK, value: "1"}
                - {name: SEED, value: 010}
              resources: *resources
              volumeMounts:
                - {name: corpus, mountPath: /data, subPath: en, readOnly: true}
                - {name: scripts, mountPath: /scripts}
          volumes:
            - {name: corpus, persistentVolumeClaim: {claimName: corpus}}
            - {name: scripts, configMap: {name: scripts, defaultMode: 0755}}
