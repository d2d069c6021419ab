resources: [pushgateway.yaml, job.yaml]
configMapGenerator:
  - name: keras-code
    files: [train.py, requirements.txt]
    options: {disableNameSuffixHash: true}  # kustomize would not carry a new name into a TrainingJob
