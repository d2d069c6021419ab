# A folder of TrainingJobs and GPUMonitors.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: trainwarden-jobs
  namespace: argocd
  annotations:
    argocd.argoproj.io/sync-wave: "1"
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/trainwarden.git
    targetRevision: HEAD
    path: deploy/first-job
  destination:
    server: https://kubernetes.default.svc
    namespace: training
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # Argo CD never deletes a namespace that it makes this way, so the checkpoints outlive the Application.
    syncOptions: [CreateNamespace=true]
