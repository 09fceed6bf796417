apiVersion: v1
kind: Namespace
metadata:
  name: hotdist
  labels:
    # The right to create a DaskJob is the right to have the operator create pods here.
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hotdist-launcher
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hotdist-launcher
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskjobs]
    verbs: [create]  # Kubernetes cannot limit this verb to a name
  - apiGroups: [kubernetes.dask.org]
    resources: [daskjobs]
    resourceNames: [hotdist-nightly]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log]
    resourceNames: [hotdist-nightly-runner]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hotdist-launcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hotdist-launcher
subjects:
  - kind: ServiceAccount
    name: hotdist-launcher
    namespace: hotdist
---
# Whoever reaches a scheduler or a worker can run code on it, so only the job's own pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hotdist-nightly
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: hotdist-nightly
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: hotdist-nightly
