#!/bin/sh
# Create the DaskJob, wait for its runner, and exit as the runner did.
set -eu
job=hotdist-nightly
runner=$job-runner

runner_status() {
    kubectl get pod "$runner" --ignore-not-found --output "jsonpath={.status.$1}"
}

kubectl delete daskjob "$job" --ignore-not-found --cascade=foreground
trap 'kubectl delete daskjob "$job" --ignore-not-found --wait=false || true' EXIT
trap 'exit 143' TERM
kubectl create --filename "$(dirname "$0")/daskjob.yaml"

# The operator does not notice a runner that was deleted, so watch the pod and not the DaskJob.
patience=60
while true; do
    case $(runner_status phase || echo Unreachable) in
        Succeeded | Failed) break ;;
        "") patience=$((patience - 1)) ;;
        Pending | Running) patience=1 ;;
    esac
    if [ "$patience" -le 0 ]; then
        echo "The pod $runner is gone or never came. Is the Dask operator running?" >&2
        exit 1
    fi
    sleep 5
done

kubectl logs "$runner" || true
code=$(runner_status 'containerStatuses[0].state.terminated.exitCode')
exit "${code:-1}"
