# The krew manifest, less what only a release knows: dev/generate/krew.py adds `version`, `uri` and `sha256`.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: trainwarden
spec:
  shortDescription: Run, watch and debug GPU training jobs
  description: |
    Works with the TrainingJobs of the trainwarden operator: shows their progress,
    diagnosis, logs and Python stacks, restarts and saves them, and shows which
    GPUs are wasted.
  caveats: |
    It needs Python 3.11 or later with venv. Its first run downloads Python
    packages with pip. For shell completion:
      cd "${KREW_ROOT:-$HOME/.krew}/bin"
      ln -s kubectl-trainwarden kubectl_complete-trainwarden
  platforms:
    - selector:
        matchExpressions:
          - {key: os, operator: In, values: [linux, darwin]}
      bin: kubectl-trainwarden
