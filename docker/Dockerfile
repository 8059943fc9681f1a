# From the repository's root:
#   docker build -f docker/Dockerfile -t prefrl:cpu .
#   docker build -f docker/Dockerfile -t prefrl:cuda --build-arg FLAVOUR=cuda .
# torch's CUDA wheels bring their own libraries, so both share a base. The host supplies the driver.
FROM debian:bookworm-slim AS base
COPY docker/setup.sh /setup.sh
RUN /setup.sh system

FROM base AS build
ARG FLAVOUR=cpu
COPY docker/requirements.txt /src/docker/
RUN /setup.sh dependencies "$FLAVOUR"
COPY pyproject.toml README.md LICENSE /src/
COPY configs /src/configs
COPY prefrl /src/prefrl
RUN /setup.sh package

FROM base
COPY --from=build /opt/prefrl /opt/prefrl
ENV PATH=/opt/prefrl/bin:/usr/bin:/bin
# torch fails under a UID without a name, unless USER gives one.
ENV USER=prefrl
ENV HOME=/tmp
# Apptainer mounts the host's home, whose packages would shadow these.
ENV PYTHONNOUSERSITE=1
ENV PYTHONUNBUFFERED=1
ENV MUJOCO_GL=osmesa
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
USER 1000:1000
WORKDIR /out
ENTRYPOINT ["prefrl"]
CMD ["--help"]
