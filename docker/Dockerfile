# From the repository's root:
#   docker build -f docker/Dockerfile -t prefrl:cpu .
#   docker build -f docker/Dockerfile -t prefrl:cuda --build-arg FLAVOUR=cuda .
# FLAVOUR=cuda is CUDA 13, for drivers from 580 on, and FLAVOUR=cuda12 is for those from 525 on.
# torch's CUDA wheels bring their own libraries, so all share a base. The host supplies the driver.
ARG BASE=debian:bookworm-slim
ARG FLAVOUR=cpu
FROM ${BASE} AS base
COPY docker/setup.sh /setup.sh
RUN /setup.sh system

FROM base AS build
ARG FLAVOUR
# pip's option for where torch comes from, if not from PyTorch's own index.
ARG TORCH_SOURCE
COPY docker/requirements.txt /src/docker/
RUN /setup.sh dependencies "$FLAVOUR"
COPY pyproject.toml README.md LICENSE /src/
COPY configs /src/configs
COPY prefrl /src/prefrl
RUN /setup.sh package

FROM base
ARG FLAVOUR
# In a CUDA image without a usable GPU, a run stops with the cause, and does not crawl on the CPU.
ENV PREFRL_IMAGE=${FLAVOUR}
COPY --from=build /opt/prefrl /opt/prefrl
ENV PATH=/opt/prefrl/bin:/usr/local/nvidia/bin:/usr/bin:/bin
# GKE mounts the host's driver here, and does not add it to the loader's cache.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# torch would otherwise send some products on a GPU to Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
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
