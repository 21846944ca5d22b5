# One image for the scheduler, the workers, the command and JupyterLab. From the repository's root:
#   docker build -f deploy/Dockerfile -t dlms-dist .
FROM python:3.15-slim

ARG EXTRAS=s3,notebook
COPY pyproject.toml README.md /src/
COPY dlms_dist /src/dlms_dist
RUN pip install --no-cache-dir "/src[${EXTRAS}]" && install -d -m 1777 /tls /data

# Any user id can run it: all that it writes for itself goes under /tmp.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000:1000
WORKDIR /data
CMD ["dlms", "--help"]
