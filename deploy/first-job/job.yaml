# Counts five steps, to show that an installation works. It takes a GPU if one is free, and else runs on the CPU.
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: first
spec:
  runID: one  # a new value runs it again
  image: python:3.13-slim
  command:
    - python
    - -c
    - |
      import json, os, pathlib, time

      checkpoint = pathlib.Path("/checkpoints/step")
      done = int(checkpoint.read_text()) if checkpoint.exists() else 0
      for step in range(done + 1, done + 6):
          time.sleep(1)
          checkpoint.write_text(str(step))
          with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as progress:
              print(json.dumps({"step": step}), file=progress)
          print("step", step, flush=True)
  framework: None
  accelerators:
    - vendor: CUDA
    - vendor: ROCm
    - vendor: CPU
  checkpoints: {size: 1Gi}  # from the default storage class
  template:  # only for namespaces that enforce Pod Security `restricted`
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
