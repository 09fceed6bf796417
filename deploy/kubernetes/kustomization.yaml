# kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hotdist
resources:
  - access.yaml
  - cronjob.yaml
generatorOptions:
  disableNameSuffixHash: true  # daskjob.yaml names this map from inside it
configMapGenerator:
  - name: hotdist-nightly
    files:
      - daskjob.yaml
      - launch.sh
      - pipeline.yaml
