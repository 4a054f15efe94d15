# What an owner would put over packaging/kubernetes, which the check copies to ../base.
resources: [../base, volume.yaml]
images:
  - {name: registry.example.com/blindado, newName: localhost/blindado}
configMapGenerator:
  - {name: blindado-policy, behavior: merge, files: [repositories.txt]}
  - {name: blindado-task, behavior: merge, literals: ["ANTHROPIC_BASE_URL=http://10.99.0.1:8000"]}
secretGenerator:
  - {name: blindado-keys, literals: [model=FAKE-MODEL-KEY, forge=FAKE-FORGE-TOKEN, webhook=FAKE-WEBHOOK-KEY]}
patches:
  - target: {kind: Job}
    # The cluster has no scheduler. The job starts only if the keys can be read outside the cage, and the pod has a user namespace.
    patch: |
      - {op: add, path: /spec/template/spec/nodeName, value: node}
      - op: add
        path: /spec/template/spec/containers/0/command
        value:
          - tini
          - --
          - sh
          - -c
          - grep -q FAKE-MODEL /proc/self/environ && grep -q FAKE- /run/secrets/*/* && grep -q 65536 /proc/self/uid_map && exec "$@"
          - sh
