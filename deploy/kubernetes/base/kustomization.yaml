# One server with a volume. docs/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs: {app.kubernetes.io/name: ration}
    includeSelectors: true

resources:
  - stateful-set.yaml
  - services.yaml
  - network-policy.yaml

images:
  - name: ration
    newName: ration # where you pushed it
    newTag: 0.2.0

configMapGenerator:
  - name: ration-policy
    files: [policy.yaml]
    options:
      # Under the same name, an edit reaches the running pods without a restart.
      disableNameSuffixHash: true
