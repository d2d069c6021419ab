resources: [volume.yaml, job.yaml]
configMapGenerator:
  - name: nfs-code
    files: [read.py]
    options: {disableNameSuffixHash: true}  # kustomize would not carry a new name into a TrainingJob
