resources: [jobs.yaml]
configMapGenerator:
  - name: lora-code
    files: [train.py, requirements.txt]
    options: {disableNameSuffixHash: true}  # kustomize would not carry a new name into a TrainingJob
