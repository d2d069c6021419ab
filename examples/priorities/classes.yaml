apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: training-background
value: -100  # a pod that names no class has 0
description: Training that uses spare GPUs, and gives them up to any other job.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: training-urgent
value: 1000
description: Training that goes first, and preempts if it must.
