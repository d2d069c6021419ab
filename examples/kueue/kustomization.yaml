resources: [jobs.yaml]
configMapGenerator:
  - name: kueue-code
    files: [train.py]
    options: {disableNameSuffixHash: true}  # kustomize would not carry a new name into a TrainingJob
