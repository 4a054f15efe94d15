# Where the bundles go. Pods on several nodes write to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: blindado-results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
