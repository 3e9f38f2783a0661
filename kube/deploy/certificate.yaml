# cert-manager issues and renews these. The authority outlives the serving certificate, so a renewal breaks no call.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: volkit-self-signed, namespace: volkit-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: volkit-ca, namespace: volkit-system}
spec:
  isCA: true
  commonName: volkit-ca
  duration: 87600h
  secretName: volkit-ca
  issuerRef: {name: volkit-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: volkit-ca, namespace: volkit-system}
spec:
  ca: {secretName: volkit-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: volkit-webhook, namespace: volkit-system}
spec:
  dnsNames: [volkit-webhook.volkit-system.svc]
  secretName: volkit-webhook-tls
  issuerRef: {name: volkit-ca}
