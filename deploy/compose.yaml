# A scheduler, two workers and a runner that share the folder $DATA_FOLDER as /data.
#   DATA_FOLDER=/srv/tickets deploy/compose.sh
# Whoever Dask lets in can run code. So no port is published, and since the host's other users can
# still reach the containers, they ask for a key.
name: hotdist

x-hotdist: &hotdist
  image: hotdist:0.2.0
  pull_policy: never
  init: true
  user: ${RUN_AS:-1000:1000}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ${DATA_FOLDER:?name the folder that holds the data and receives the runs}:/data
    - /tmp  # on disk, for Dask's spill and uploads in the making
  environment:
    DASK_SCHEDULER_ADDRESS: tls://${SCHEDULER_HOST:-scheduler}:${SCHEDULER_PORT:-8786}
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE: &key ${CLUSTER_KEY:?start with compose.sh, which makes one}
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: *key
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: *key
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: *key
    HOTDIST_CACHE: catalog-cache  # under /data, where the workers find what the runner fetched
    HF_HUB_CACHE: encoder-cache  # likewise, and an encoder is then fetched only once
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_ENDPOINT_URL:

services:
  scheduler:
    <<: *hotdist
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: >-
      dask scheduler --protocol tls --host ${SCHEDULER_HOST:-scheduler}
      --port ${SCHEDULER_PORT:-8786} --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *hotdist
    command: >-
      dask worker --protocol tls --nworkers 1 --nthreads ${WORKER_THREADS:-2}
      --memory-limit ${WORKER_MEMORY:-4GiB} --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    restart: unless-stopped
    deploy:
      replicas: ${WORKER_COUNT:-2}

  runner:
    <<: *hotdist
    command: hotdist run ${PIPELINE:-nightly} --log-format json
    depends_on: [worker]
    stop_grace_period: 2m  # time to write a checkpoint
