# The operator in the namespace rdi-system, as the chart renders it by default. Set the image in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../crds, namespace.yaml, operator.yaml]
configurations: [image-fields.yaml]
