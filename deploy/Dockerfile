# From the top of the repository:
#
#   docker build -f deploy/Dockerfile -t ration .
#   docker run --name ration --read-only -v ration:/data -p 8470:8470 -p 8471:8471 -p 127.0.0.1:8472:8472 ration

FROM debian:12-slim AS build
WORKDIR /source
COPY deploy/packages.sh deploy/
# Not SHELL, which the OCI format of Podman and Buildah ignores.
RUN bash -euo pipefail -c 'source deploy/packages.sh && install_packages $BUILD_PACKAGES ca-certificates'
COPY . .
RUN deploy/build build && deploy/gather-image build/ration /image

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /image-data /data
USER 65532:65532
ENV PATH=/usr/bin \
    RATION_POLICY=/etc/ration/policy.yaml \
    RATION_DATA=/data \
    RATION_HTTP=:8470 \
    RATION_GRPC=:8471 \
    RATION_ADMIN=:8472 \
    RATION_MAKE_TOKEN=1
VOLUME /data
EXPOSE 8470 8471 8472
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s CMD ["ration", "ready"]
ENTRYPOINT ["ration"]
CMD ["serve"]
