# Lets the "images" of an overlay change the injected sidecar's image too.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
