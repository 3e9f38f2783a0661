apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/storage.volkit.dev_provisionercapabilities.yaml
  - crds/storage.volkit.dev_storageclasscapabilities.yaml
  - namespace.yaml
  - controller.yaml
  - webhook.yaml
  - admission.yaml
  - certificate.yaml
  - sidecar.yaml
configurations:
  - images.yaml
