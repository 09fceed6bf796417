#!/bin/sh
# Run the pipeline once on compose.yaml's cluster, and exit as the runner did.
# `up --exit-code-from runner` would not do: it stops everything when any worker exits.
set -eu
COMPOSE_FILE=$(dirname "$0")/compose.yaml
export COMPOSE_FILE

docker compose build
trap 'docker compose down --volumes || true' EXIT
trap 'exit 130' INT TERM
docker compose up --detach scheduler worker
docker compose run --rm --no-deps runner
