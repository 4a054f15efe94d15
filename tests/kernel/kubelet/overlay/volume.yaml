apiVersion: v1
kind: PersistentVolume
metadata:
  name: results
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi}
  hostPath: {path: /results}
