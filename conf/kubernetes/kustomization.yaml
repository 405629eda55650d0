apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [keyweir.yaml, valkey.yaml]
images:
  # Put the image that you built from conf/Dockerfile here.
  - name: keyweir
    newName: registry.example.com/keyweir
    newTag: 0.1.0
