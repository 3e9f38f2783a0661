apiVersion: v1
kind: Namespace
metadata:
  name: volkit-image
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: volkit-image, namespace: volkit-image}
---
# For external-provisioner. As it runs here, it needs no secrets, leases, attachments or capacities.
# node-driver-registrar and livenessprobe do not use the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: volkit-image-provisioner}
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, update, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [get, list, watch]
  # To restore a snapshot.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: volkit-image-provisioner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volkit-image-provisioner}
subjects:
  - {kind: ServiceAccount, name: volkit-image, namespace: volkit-image}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: volkit-image-sidecar}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volkit-sidecar}
subjects:
  - {kind: ServiceAccount, name: volkit-image, namespace: volkit-image}
