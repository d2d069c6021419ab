apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: keras
spec:
  framework: TensorFlow
  command: [sh, -ec]
  args:
    - |
      pip install --quiet --root-user-action=ignore -r /code/requirements.txt
      exec python /code/train.py --epochs=500 --pushgateway=pushgateway:9091 \
        --label=namespace="$NAMESPACE" --label=trainingjob="$TRAINWARDEN_JOB"
  env:
    - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  accelerators:
    - vendor: CUDA
      image: tensorflow/tensorflow:2.17.0-gpu  # 2.18 and 2.19 lack their cuDNN, and fall back to the CPU
  checkpoints: {size: 1Gi}
  template:
    spec:
      volumes: [{name: code, configMap: {name: keras-code}}]
      containers: [{name: trainer, volumeMounts: [{name: code, mountPath: /code}]}]
