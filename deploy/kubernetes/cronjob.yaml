# A DaskJob has no schedule and no retries. This gives it both.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: hotdist-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 7200
  jobTemplate:
    spec:
      backoffLimit: 3  # a retry reuses finished stages and resumes from the last checkpoint
      activeDeadlineSeconds: 21600
      podReplacementPolicy: Failed  # never beside a launcher that is still cleaning up
      podFailurePolicy:
        rules:
          - action: FailJob  # the gate refused the model, and would again
            onExitCodes:
              containerName: launcher
              operator: In
              values: [3]
      template:
        spec:
          serviceAccountName: hotdist-launcher
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: launcher
              image: alpine/kubectl:1.34.1
              command: [sh, /config/launch.sh]
              env:
                - {name: HOME, value: /tmp}
              resources:
                requests: {cpu: 50m, memory: 64Mi}
                limits: {memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /config, readOnly: true}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: config, configMap: {name: hotdist-nightly}}
            - {name: scratch, emptyDir: {}}
