apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: lora-download
spec:
  image: python:3.13-slim
  command: [sh, -ec]
  args:
    - |
      pip install --quiet --root-user-action=ignore huggingface_hub
      # One by one: given several, hf succeeds without the Hub if the folder holds anything, even lost+found.
      for file in config.json model.safetensors tokenizer.json tokenizer_config.json; do
        hf download HuggingFaceTB/SmolLM2-135M-Instruct $file --local-dir /checkpoints
      done
  accelerators: [{vendor: CPU}]
  checkpoints: {size: 2Gi}
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: lora
spec:
  dependsOn: [lora-download]
  command: [sh, -ec]
  args:
    - |
      pip install --quiet --root-user-action=ignore -r /code/requirements.txt
      exec python -u /code/train.py --steps=2000 --save-steps=100 --tokens=512
  accelerators:
    - vendor: CUDA
      image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
    - vendor: ROCm
      image: rocm/pytorch:rocm7.0.2_ubuntu24.04_py3.12_pytorch_release_2.8.0
  data:
    - {fromJob: lora-download, mountPath: /model}
  checkpoints: {size: 2Gi}
  stall:
    frozenTimeout: 1m  # the default is 3m
    timeout: 10m  # the default is 1h
  template:
    spec:
      volumes: [{name: code, configMap: {name: lora-code}}]
      containers: [{name: trainer, volumeMounts: [{name: code, mountPath: /code}]}]
