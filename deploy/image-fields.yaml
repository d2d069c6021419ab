# Has `images`, here or in an overlay, also change the image that training pods pull for the collector.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/trainwarden.dev\/collector-image
