# Lets `images:` also set RDI_IMAGE, the image that processor pods get.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
