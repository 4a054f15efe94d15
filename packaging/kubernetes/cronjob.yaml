# Runs the task each night, on the first repository of the list.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: blindado-nightly
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template: {}
