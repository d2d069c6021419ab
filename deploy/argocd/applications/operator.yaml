# The CRDs and the operator: first to come, last to go.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: trainwarden
  namespace: argocd
  annotations:
    argocd.argoproj.io/sync-wave: "0"
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/trainwarden.git
    targetRevision: HEAD
    path: charts/trainwarden
    helm:
      # valueFiles: [values-gke.yaml]
      valuesObject:
        image:
          repository: example.com/trainwarden
  destination:
    server: https://kubernetes.default.svc
    namespace: trainwarden
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
