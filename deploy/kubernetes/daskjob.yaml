# One run on a cluster of its own, which the Dask operator creates and removes.
# The operator gives the runner and the workers DASK_SCHEDULER_ADDRESS.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: hotdist-nightly
  namespace: hotdist
spec:
  job:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # time to write a checkpoint
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: runner
          image: &image hotdist:0.2.0  # replace with the name that you pushed
          args: [hotdist, run, /config/pipeline.yaml, --log-format, json]
          env:
            # The runner starts before the scheduler is up.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 600s}
          envFrom: &credentials
            - secretRef: {name: hotdist-storage, optional: true}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - &scratch-mount {name: scratch, mountPath: /tmp}
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - &scratch {name: scratch, emptyDir: {}}
        - {name: config, configMap: {name: hotdist-nightly}}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --no-dashboard]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
                periodSeconds: 5
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext: *container-security
              volumeMounts: [*scratch-mount]
          volumes: [*scratch]
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: hotdist-nightly
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
      worker:
        replicas: 2  # few large workers beat many small ones
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nworkers, "1", --nthreads, "4",
                     --memory-limit, 7GiB, --no-dashboard]
              envFrom: *credentials
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {memory: 8Gi}
              securityContext: *container-security
              volumeMounts: [*scratch-mount]
          volumes: [*scratch]
