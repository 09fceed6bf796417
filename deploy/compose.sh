#!/bin/sh
# Run the pipeline once on compose.yaml's cluster, and exit as the runner did.
# `up --exit-code-from runner` would not do: it stops everything when any worker exits.
set -eu
COMPOSE_FILE=$(dirname "$0")/compose.yaml
# A new key and its certificate, as one text. Only its holders may talk to this run's cluster.
CLUSTER_KEY=$(openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=hotdist -keyout -)
export COMPOSE_FILE CLUSTER_KEY

docker compose build
trap 'docker compose down --volumes || true' EXIT
trap 'exit 130' INT TERM
docker compose up --detach scheduler worker
docker compose run --rm --no-deps runner
