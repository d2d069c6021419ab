apiVersion: v2
name: trainwarden
description: Restarts hung training jobs and turns off idle GPU nodes, on ROCm and CUDA
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
