resources: [jobs.yaml]
configMapGenerator:
  - name: bert-code
    files: [train.py, infer.py, tickets.csv, requirements.txt]
    options: {disableNameSuffixHash: true}  # kustomize would not carry a new name into a TrainingJob
