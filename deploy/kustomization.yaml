# Name the image that you pushed, apply crds/, then: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [install.yaml]
images:
  - name: trainwarden
    newName: trainwarden  # such as example.com/trainwarden; add newTag if it is not the chart's version
configurations: [image-fields.yaml]
