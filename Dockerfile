# Targets: `api`; `worker`, which adds Rust and a build of Burn; `gpu-worker`, which adds CUDA.
# Debian drops old versions of packages, and pyproject.toml bounds Python's.
# hadolint global ignore=DL3008,DL3013

FROM python:3.12-slim-bookworm AS base
RUN useradd --create-home --uid 10001 --user-group unonnx \
    && install -d -o unonnx -g unonnx /data /cache
ENV UNONNX_DATA_DIR=/data \
    UNONNX_CACHE_DIR=/cache
WORKDIR /home/unonnx
ENTRYPOINT ["unonnx"]

FROM base AS api
# PyPI's torch brings several gigabytes of CUDA libraries.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch
COPY pyproject.toml README.md /src/
COPY unonnx /src/unonnx
RUN pip install --no-cache-dir /src
USER 10001
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0"]

FROM rust:1.95-slim-bookworm AS rust
RUN rustup component add rustfmt

FROM api AS worker
USER 0
# rustc links with the system's C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo/bin /usr/local/cargo/bin
# Downloaded crates go to the cache, beside their build.
ENV RUSTUP_HOME=/usr/local/rustup \
    CARGO_HOME=/cache/cargo \
    PATH=/usr/local/cargo/bin:$PATH
USER 10001
RUN python -c "from unonnx.processes import cargo; cargo.build_dependencies()"
CMD ["worker"]

FROM worker AS gpu-worker
USER 0
# Burn's `cuda` feature compiles C++ and links LLVM. Its `wgpu` feature needs Vulkan's loader, and
# NVIDIA's Vulkan driver, which the container toolkit mounts, needs EGL and Xext.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libegl1 libvulkan1 libxext6 libzstd-dev \
    && rm -rf /var/lib/apt/lists/*
# Burn compiles its kernels while it runs, with parts of the toolkit. torch names the toolkit's
# version, so the two agree. It is pinned because it sets the oldest driver, here 580.
ARG TORCH_VERSION=2.16.0
RUN pip uninstall --yes torch \
    && pip install --no-cache-dir "torch==$TORCH_VERSION" "cuda-toolkit[cccl,crt,nvcc,nvvm]" \
    && ln -s /usr/local/lib/python3.*/site-packages/nvidia/cu13 /usr/local/cuda \
    && echo /usr/local/cuda/lib > /etc/ld.so.conf.d/cuda.conf \
    && ldconfig
ENV PATH=/usr/local/cuda/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
USER 10001
# `cuda` downloads a build of LLVM from github.com. One that is left out is built by its first job.
ARG BURN_BACK_ENDS="cuda wgpu"
RUN for feature in $BURN_BACK_ENDS; do \
        python -c "from unonnx.processes import cargo; cargo.build_dependencies('$feature')" || exit; \
    done
CMD ["worker", "--queue", "gpu"]
