apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: image.volkit}
spec:
  attachRequired: false
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: volkit-image
  annotations:
    # CSI gives the driver no way to say that a volume lives on one node.
    storageclass.kubesphere.io/supported-access-modes: '["ReadWriteOnce", "ReadWriteOncePod"]'
provisioner: image.volkit
volumeBindingMode: WaitForFirstConsumer
# The driver can grow volumes, but external-resizer cannot run once per node.
allowVolumeExpansion: false
