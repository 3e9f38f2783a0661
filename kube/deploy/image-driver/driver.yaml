apiVersion: apps/v1
kind: DaemonSet
metadata: {name: volkit-image, namespace: volkit-image}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: volkit-image}
  template:
    metadata:
      labels: {app.kubernetes.io/name: volkit-image}
      annotations:
        storage.volkit.dev/socket: /csi/csi.sock
    spec:
      serviceAccountName: volkit-image
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists # a Pod cannot leave a tainted node until the driver has unmounted its volumes
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsUser: 0 # only the socket's owner can connect
      containers:
        - name: driver
          image: localhost/volkit:dev
          args:
            - driver
            - image
            - --node-local
            - --attach-on-stage
            - --node-name=$(NODE_NAME)
            - --endpoint=unix:///csi/csi.sock
            - --root=/var/lib/volkit-image
          env: &node
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true}
          terminationMessagePath: /run/termination-log # the default would be made in the node's /dev
          resources: &small
            requests: {cpu: 10m, memory: 32Mi}
          ports:
            - {name: health, containerPort: 9808}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - &socket {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: state, mountPath: /var/lib/volkit-image}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys} # even a privileged container's own may be read-only
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/image.volkit/csi.sock
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources: *small
          volumeMounts:
            - *socket
            - {name: registration, mountPath: /registration}
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment=true
            - --strict-topology=true
            - --immediate-topology=false
            - --timeout=5m # a clone may be a full copy
          env: *node
          securityContext: *confined
          resources: *small
          volumeMounts: [*socket]
        - name: liveness
          image: registry.k8s.io/sig-storage/livenessprobe:v2.17.0
          args:
            - --csi-address=/csi/csi.sock
            - --health-port=9808
          securityContext: *confined
          resources: *small
          volumeMounts: [*socket]
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/image.volkit, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: kubelet
          hostPath: {path: /var/lib/kubelet, type: Directory}
        - name: state
          hostPath: {path: /var/lib/volkit-image, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: sys
          hostPath: {path: /sys, type: Directory}
