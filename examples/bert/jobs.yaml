apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: bert-download
spec:
  image: python:3.13-slim
  command: [sh, -ec]
  args:
    - |
      pip install --quiet --root-user-action=ignore huggingface_hub
      # One by one: given several, hf succeeds without the Hub if the folder holds anything, even lost+found.
      for file in config.json model.safetensors tokenizer.json tokenizer_config.json; do
        hf download google-bert/bert-base-uncased $file --local-dir /checkpoints
      done
  accelerators: [{vendor: CPU}]
  checkpoints: {size: 2Gi}
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: bert-train
spec:
  dependsOn: [bert-download]
  command: [sh, -ec]
  args:
    - |
      pip install --quiet --root-user-action=ignore -r /code/requirements.txt
      exec python /code/train.py --epochs=10
  accelerators:
    - vendor: ROCm
      image: rocm/pytorch:rocm7.0.2_ubuntu24.04_py3.12_pytorch_release_2.8.0
  data:
    - {fromJob: bert-download, mountPath: /model}
  checkpoints: {size: 2Gi}
  template:
    spec:
      volumes: [{name: code, configMap: {name: bert-code}}]
      containers: [{name: trainer, volumeMounts: [{name: code, mountPath: /code}]}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: bert-infer
spec:
  dependsOn: [bert-train]
  command: [sh, -ec]
  args:
    - |
      pip install --quiet --root-user-action=ignore -r /code/requirements.txt
      exec python /code/infer.py
  accelerators:
    - vendor: CUDA
      image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
  data:
    - {fromJob: bert-train, mountPath: /trained}
  restarts:
    fatalExitCodes: [3]  # the outputs differ, and would again
  template:
    spec:
      volumes: [{name: code, configMap: {name: bert-code}}]
      containers: [{name: trainer, volumeMounts: [{name: code, mountPath: /code}]}]
