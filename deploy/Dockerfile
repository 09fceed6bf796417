# One image for the scheduler, the workers and the runner, so that their versions agree.
# From the repository's root:  docker build --file deploy/Dockerfile --tag hotdist:0.2.0 .
FROM python:3.11.14-slim-bookworm

COPY deploy/requirements.txt /src/
RUN pip install --no-cache-dir --only-binary :all: --requirement /src/requirements.txt

COPY pyproject.toml README.md /src/
COPY data_catalog /src/data_catalog
COPY pipelines /src/pipelines
COPY hotdist /src/hotdist
RUN pip install --no-cache-dir --no-deps /src \
    && useradd --uid 1000 --home-dir /tmp --no-create-home hotdist \
    && install --directory --owner hotdist /data

# Numba caches compiled kernels beside the source unless told otherwise, and that is read-only.
ENV NUMBA_CACHE_DIR=/tmp/numba \
    HOME=/tmp \
    PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /data
CMD ["hotdist", "--help"]
