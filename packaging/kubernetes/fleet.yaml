# Runs the task once on each repository. `completions` is the length of repositories.txt.
apiVersion: batch/v1
kind: Job
metadata:
  name: blindado-fleet
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 10
  # A failed repository is not tried again, and does not stop the others.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: blindado
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 3600
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: Localhost, localhostProfile: blindado.json}
        appArmorProfile: {type: Unconfined}
      containers:
        - name: job
          image: blindado
          args: [blindado-job, --timeout, 30m, --dependencies, cage, --, claude, -p, $(TASK), --dangerously-skip-permissions]
          envFrom:
            - configMapRef: {name: blindado-task}
          env:
            - {name: REPOSITORIES, value: /etc/blindado/repositories.txt}
            - {name: GIT_CONFIG_GLOBAL, value: /etc/blindado/gitconfig}
            # The supervisor holds both. The agent gets placeholders.
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: {name: blindado-keys, key: model}
            - name: FORGE_TOKEN
              valueFrom:
                secretKeyRef: {name: blindado-keys, key: forge, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: home, mountPath: /home/owner}
            - {name: tmp, mountPath: /tmp}
            - {name: results, mountPath: /results}
            - {name: policy, mountPath: /etc/blindado, readOnly: true}
            - {name: webhook, mountPath: /run/secrets/blindado, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: results
          persistentVolumeClaim: {claimName: blindado-results}
        - name: policy
          configMap: {name: blindado-policy}
        - name: webhook
          secret:
            secretName: blindado-keys
            optional: true
            items: [{key: webhook, path: webhook.key}]
