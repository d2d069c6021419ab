apiVersion: kubeflow.org/v1
kind: TFJob
metadata: {generateName: mnist-}
spec:
  successPolicy: AllWorkers
  cleanPodPolicy: All
  tfReplicaSpecs:
    Chief: &replica
      restartPolicy: Never
      template:
        spec:
          serviceAccount: trainer
          containers:
            - name: tensorflow
              image: example.com/mnist:rocm
              args: [--epochs, 5, --note, "y"]
              resources:
                limits: {amd.com/gpu: 1}
    worker:
      <<: *replica
      replicas: 2
    Evaluator: *replica
