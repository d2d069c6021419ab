# The Application that holds the others, and so puts them in order. docs/argocd.md has the steps.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: trainwarden-root
  namespace: argocd
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/trainwarden.git
    targetRevision: HEAD
    path: deploy/argocd/applications
  destination:
    server: https://kubernetes.default.svc
    namespace: argocd
  syncPolicy:
    automated: {prune: true, selfHeal: true}
