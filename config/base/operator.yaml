# Made from the chart by `make generate`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rdi-operator
  namespace: "rdi-system"
  labels:
    app.kubernetes.io/name: rdi-operator
    app.kubernetes.io/instance: "rdi-operator"
    app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rdi-operator-rdi-system
  labels:
    app.kubernetes.io/name: rdi-operator
    app.kubernetes.io/instance: "rdi-operator"
    app.kubernetes.io/component: operator
rules:
  - apiGroups: [rdi-operator.dev]
    resources: [rdipipelines, rdijobs]
    verbs: [list, watch]
  # A pipeline itself is patched only for its finalizer.
  - apiGroups: [rdi-operator.dev]
    resources: [rdipipelines, rdipipelines/status, rdijobs/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  # It annotates processors to have them reload, or remove a deleted pipeline's keys and slots. With none, it creates a pod for that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  # When a processor ends, it looks whether that is because its namespace is being deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rdi-operator-rdi-system
  labels:
    app.kubernetes.io/name: rdi-operator
    app.kubernetes.io/instance: "rdi-operator"
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rdi-operator-rdi-system}
subjects:
  - {kind: ServiceAccount, name: rdi-operator, namespace: "rdi-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rdi-operator
  namespace: "rdi-system"
  labels:
    app.kubernetes.io/name: rdi-operator
    app.kubernetes.io/instance: "rdi-operator"
    app.kubernetes.io/component: operator
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rdi-operator]
    verbs: [get, patch]
  # For warnings that must outlive a pipeline's namespace.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rdi-operator
  namespace: "rdi-system"
  labels:
    app.kubernetes.io/name: rdi-operator
    app.kubernetes.io/instance: "rdi-operator"
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rdi-operator}
subjects:
  - {kind: ServiceAccount, name: rdi-operator, namespace: "rdi-system"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rdi-operator
  namespace: "rdi-system"
  labels:
    app.kubernetes.io/name: rdi-operator
    app.kubernetes.io/instance: "rdi-operator"
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: rdi-operator
      app.kubernetes.io/instance: "rdi-operator"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: rdi-operator
        app.kubernetes.io/name: rdi-operator
    spec:
      serviceAccountName: rdi-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rdi-operator
              app.kubernetes.io/instance: "rdi-operator"
              app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: "rdi-operator:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - operator
            - --image-pull-policy=IfNotPresent
            - --collector-image=quay.io/debezium/server:3.6.3.Final
            - --collector-user=185
            - --lease=rdi-operator
            - --release-timeout=60
            - --listen=[::]:8080
            - --log-level=info
            - --log-format=json
          env:
            - name: RDI_IMAGE
              value: "rdi-operator:0.1.0"
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
