apiVersion: v1
kind: PersistentVolume
metadata:
  name: disk-1
spec:
  capacity:
    storage: 10Gi
  accessModes: [ReadOnlyMany, ReadWriteOnce]
  storageClassName: fast
  mountOptions: [noatime]
  csi:
    driver: disk.example.com
    volumeHandle: vol-0001
    fsType: ext4
    readOnly: true
    volumeAttributes:
      pool: café
    controllerPublishSecretRef: {name: attach, namespace: storage}
    nodeStageSecretRef: {name: login}
    nodePublishSecretRef: {name: publish, namespace: storage}
    controllerExpandSecretRef: {name: expand, namespace: storage}
    nodeExpandSecretRef: {name: grow, namespace: storage}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: zone, operator: In, values: [a, b]}
            - {key: rack, operator: In, values: ["1"]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  namespace: shop
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: fast
  volumeName: disk-1
  resources:
    requests:
      storage: 1.5Gi
---
apiVersion: v1
kind: Secret
metadata:
  name: login
data:
  user: YWRtaW4=
  password: b2xk
stringData:
  password: example
