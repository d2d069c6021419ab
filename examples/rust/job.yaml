apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: spirals
spec:
  image: example.com/spirals:1  # built from the Dockerfile
  command: [/train, --steps=3000, --hang-at-step=1250]
  framework: None
  accelerators: [{vendor: CPU}]
  checkpoints: {size: 1Gi}
  stall:
    logPattern: '^step (?P<step>\d+)/(?P<total>\d+) loss (?P<loss>\S+)'
    timeout: 30s  # the default is 1h
