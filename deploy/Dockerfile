# Build from the repository's root: docker build -f deploy/Dockerfile -t eventcloud:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md requirements.lock ./
COPY eventcloud eventcloud
COPY peers peers
COPY proxies proxies
COPY simulations simulations
RUN python -m venv /opt/eventcloud \
    && /opt/eventcloud/bin/pip install --no-cache-dir --constraint requirements.lock '.[geo,mqtt,nats,pandas,soap]'

FROM python:3.11-slim
COPY --from=build /opt/eventcloud /opt/eventcloud
RUN useradd --uid 10001 --user-group eventcloud && install -d -o eventcloud -g eventcloud /data
ENV PATH=/opt/eventcloud/bin:$PATH
USER 10001:10001
VOLUME /data
EXPOSE 7600 7601 7680
ENTRYPOINT ["eventcloud"]
CMD ["--help"]
