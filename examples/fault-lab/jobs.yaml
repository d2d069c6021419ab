apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: healthy, labels: {lab: healthy}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: loader, labels: {lab: loader}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=loader]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: straggler, labels: {lab: straggler}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=straggler]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: turns, labels: {lab: turns}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=turns, --strength=3]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: throttled, labels: {lab: throttled}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --compute]
  workers: 2
  accelerators: [{vendor: CPU}]
  resources: {limits: {cpu: 500m}}
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: checkpoints, labels: {lab: checkpoints}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=checkpoints, --strength=4]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
  checkpoints: {size: 1Gi}
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: traffic, labels: {lab: traffic}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=traffic, --strength=8]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: nan, labels: {lab: nan}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=nan, --from-step=100]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: plateau, labels: {lab: plateau}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=plateau, --from-step=100]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata: {name: deadlock, labels: {lab: deadlock}}
spec:
  image: pytorch/pytorch
  command: [torchrun, /lab/train.py, --fault=deadlock, --from-step=100]
  workers: 2
  accelerators: [{vendor: CPU}]
  data: [{claimName: fault-lab, mountPath: /lab}]
  checkpoints: {size: 1Gi}
  stall: {action: Alert, frozenTimeout: 30s}
