apiVersion: v1
kind: ServiceAccount
metadata: {name: volkit-controller, namespace: volkit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: volkit-controller}
rules:
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, volumeattributesclasses]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list, watch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [list, watch]
  - apiGroups: [storage.volkit.dev]
    resources: [provisionercapabilities]
    verbs: [list, watch, delete]
  - apiGroups: [storage.volkit.dev]
    resources: [provisionercapabilities/status]
    verbs: [update]
  - apiGroups: [storage.volkit.dev]
    resources: [storageclasscapabilities]
    verbs: [list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: volkit-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volkit-controller}
subjects:
  - {kind: ServiceAccount, name: volkit-controller, namespace: volkit-system}
---
# Events about cluster-scoped objects go to the namespace "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: volkit-controller, namespace: default}
rules:
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: volkit-controller, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volkit-controller}
subjects:
  - {kind: ServiceAccount, name: volkit-controller, namespace: volkit-system}
---
# For leader election.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: volkit-controller, namespace: volkit-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [volkit-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: volkit-controller, namespace: volkit-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: volkit-controller}
subjects:
  - {kind: ServiceAccount, name: volkit-controller, namespace: volkit-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: volkit-controller, namespace: volkit-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: volkit-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: volkit-controller}
    spec:
      serviceAccountName: volkit-controller
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: localhost/volkit-kube:dev
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          args:
            - controller
            - --lease-namespace=$(NAMESPACE)
            - --health-address=:8081
            - --metrics-address=:8080
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8080}
