FROM python:3.15-slim-trixie

# The client's version matches the server's in docker-compose.yml, for backup and restore.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-client-17 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 crowdsem \
    && install -d -o crowdsem -m 700 /data

RUN --mount=target=/source pip install --no-cache-dir --constraint /source/constraints.txt /source

USER crowdsem
WORKDIR /data
ENV CROWDSEM_HOME=/data DJANGO_SETTINGS_MODULE=annotate.settings PYTHONUNBUFFERED=1
EXPOSE 8000
CMD ["crowdsem", "serve", "--host", "0.0.0.0"]
