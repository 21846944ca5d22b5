# A scheduler, workers and JupyterLab on one machine. docs/clusters.md has the instructions.
name: dlms

x-member: &member
  image: dlms-dist
  pull_policy: never
  init: true
  user: ${DLMS_USER:-1000:1000}
  environment:
    DLMS_TLS: /tls
  volumes:
    - tls:/tls:ro
    - ${DLMS_DATA:?set DLMS_DATA to the folder that holds your images}:/data
  depends_on:
    certificates:
      condition: service_completed_successfully
  restart: unless-stopped

services:
  certificates:
    image: dlms-dist
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    user: ${DLMS_USER:-1000:1000}
    command: [sh, -c, "test -e /tls/ca.crt || dlms certificates /tls"]
    volumes:
      - tls:/tls

  # 0.0.0.0 is the container's own network. The host publishes these ports on loopback alone.
  scheduler:
    <<: *member
    command: [dlms, scheduler, "0.0.0.0:8786", --dashboard, "0.0.0.0:8787"]
    ports:
      - 127.0.0.1:8787:8787

  worker:
    <<: *member
    command: [dlms, worker, "scheduler:8786", --workers, "1", --memory-limit, "${DLMS_MEMORY:-2GB}"]
    deploy:
      replicas: ${DLMS_WORKERS:-2}

  jupyter:
    <<: *member
    command: [jupyter, lab, --ip, 0.0.0.0, --port, "8888", --no-browser]
    ports:
      - 127.0.0.1:8888:8888

volumes:
  tls:
