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

# The kernels are kept beside the source, where any user reads them, on any x86-64 CPU with AVX2.
ENV HOTDIST_PORTABLE_KERNELS=1
RUN hotdist compile

ENV HOME=/tmp \
    PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /data
CMD ["hotdist", "--help"]
