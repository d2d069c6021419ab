apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: background
spec:
  priorityClassName: training-background
  image: python:3.13-slim
  gpusPerWorker: 8  # all that the chosen nodes have
  accelerators: [{vendor: CUDA}]
  checkpoints: {size: 1Gi}
  command: [python, -c]
  args:
    - |
      import os, pickle, signal, time

      stopped = []
      signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
      step = 0
      if path := os.environ["TRAINWARDEN_RESUME"]:
          with open(path, "rb") as file:
              step = pickle.load(file)
      print("began at step", step)
      while step < 6000 and not stopped:
          time.sleep(0.1)
          step += 1
          with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as file:
              print('{"step": %d}' % step, file=file)
      with open("/checkpoints/last.pkl", "wb") as file:
          pickle.dump(step, file)
      print("saved step", step)
