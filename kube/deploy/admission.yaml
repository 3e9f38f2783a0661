# The match conditions keep other requests from even waiting for the webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: volkit
  annotations:
    cert-manager.io/inject-ca-from: volkit-system/volkit-webhook
webhooks:
  - name: inject.storage.volkit.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    clientConfig:
      service: {name: volkit-webhook, namespace: volkit-system, path: /inject}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: annotated
        expression: has(object.metadata.annotations) && object.metadata.annotations.exists(key, key.startsWith('storage.volkit.dev/'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: volkit
  annotations:
    cert-manager.io/inject-ca-from: volkit-system/volkit-webhook
webhooks:
  - name: validate.storage.volkit.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    clientConfig:
      service: {name: volkit-webhook, namespace: volkit-system, path: /validate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, UPDATE]}
      - {apiGroups: [snapshot.storage.k8s.io], apiVersions: [v1], resources: [volumesnapshots], operations: [CREATE]}
    matchConditions:
      - name: new-or-resized
        expression: request.operation == 'CREATE' || object.spec.resources.requests.storage != oldObject.spec.resources.requests.storage
