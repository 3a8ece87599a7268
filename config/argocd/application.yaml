# A pipeline and its jobs, from a folder in your own repository.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: shop-cache
  namespace: argocd
  # Deleting the Application then deletes the pipeline too, which drops its slots.
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/manifests.git
    targetRevision: main
    path: shop/cache
  destination:
    server: https://kubernetes.default.svc
    namespace: shop
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [ServerSideApply=true]
