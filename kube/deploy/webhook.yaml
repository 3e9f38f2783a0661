apiVersion: v1
kind: ServiceAccount
metadata: {name: volkit-webhook, namespace: volkit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: volkit-webhook}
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
    verbs: [list, watch]
  # To find the class of a snapshot's source.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: volkit-webhook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volkit-webhook}
subjects:
  - {kind: ServiceAccount, name: volkit-webhook, namespace: volkit-system}
---
apiVersion: v1
kind: Service
metadata: {name: volkit-webhook, namespace: volkit-system}
spec:
  selector: {app.kubernetes.io/name: volkit-webhook}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: volkit-webhook, namespace: volkit-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: volkit-webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: volkit-webhook}
    spec:
      serviceAccountName: volkit-webhook
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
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
            - webhook
            - --sidecar-image=$(SIDECAR_IMAGE)
            - --cert-dir=/etc/volkit/tls
            - --address=:9443
            - --health-address=:8081
            - --metrics-address=:8080
          env:
            - {name: SIDECAR_IMAGE, value: "localhost/volkit-kube:dev"}
          ports:
            - {name: https, containerPort: 9443}
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8080}
          volumeMounts:
            - {name: tls, mountPath: /etc/volkit/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: volkit-webhook-tls}
