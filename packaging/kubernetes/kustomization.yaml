# docs/containers.md says what the cluster needs, and how to build on this base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cronjob.yaml
  - fleet.yaml
  - results.yaml
configMapGenerator:
  - name: blindado-policy
    files:
      - config.toml
      - gitconfig
      - repositories.txt
  - name: blindado-task
    literals:
      - BRANCH=nightly
      - HAND_BACK=bundle
      - TASK=Fix the failing tests, and commit.
# The CronJob's pod is the fleet's.
replacements:
  - source: {kind: Job, name: blindado-fleet, fieldPath: spec.template}
    targets:
      - select: {kind: CronJob}
        fieldPaths: [spec.jobTemplate.spec.template]
images:
  - name: blindado
    newName: registry.example.com/blindado
    newTag: 0.1.0
