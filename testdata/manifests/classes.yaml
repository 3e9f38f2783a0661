apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: fast
  creationTimestamp: "2024-05-01T10:00:00Z"
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: disk.example.com
reclaimPolicy: Retain
allowVolumeExpansion: true
parameters:
  iops: "3000"
mountOptions:
  - noatime
allowedTopologies:
  - matchLabelExpressions:
      - key: zone
        values: [a, b]
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: nightly
driver: disk.example.com
deletionPolicy: Delete
---
apiVersion: groupsnapshot.storage.k8s.io/v1beta1
kind: VolumeGroupSnapshotClass
metadata:
  name: together
driver: disk.example.com
deletionPolicy: Retain
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: gold
driverName: disk.example.com
parameters:
  iops: "9000"
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: disk.example.com
spec:
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Ephemeral]
  requiresRepublish: true
  seLinuxMount: true
  serviceAccountTokenInSecrets: true
  tokenRequests:
    - audience: vault
      expirationSeconds: 600
---
apiVersion: storage.volkit.dev/v1alpha1
kind: ProvisionerCapability
metadata:
  name: filer
spec:
  pluginInfo:
    name: example.com/filer
    version: "1.2"
  features:
    volume:
      create: true
      clone: true
      expandMode: OFFLINE
    snapshot:
      create: false
  answers:
    clone:
      answer: "no"
      reason: the filer has no licence for clones
