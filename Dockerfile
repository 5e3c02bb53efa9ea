# Targets: `api`; `worker`, which adds Rust and a build of Burn; `gpu-worker`, which adds CUDA.

FROM python:3.12-slim-bookworm AS base
RUN useradd --create-home --uid 10001 unonnx \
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
USER unonnx
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0"]

FROM rust:1.95-slim-bookworm AS rust
RUN rustup component add rustfmt

FROM api AS worker
USER root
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
USER unonnx
RUN python -c "from unonnx.processes import cargo; cargo.build_dependencies()"
CMD ["worker"]

FROM worker AS gpu-worker
USER root
RUN pip uninstall --yes torch && pip install --no-cache-dir torch
# Burn compiles its kernels while it runs, with the toolkit's NVRTC and headers.
COPY --from=nvidia/cuda:12.8.1-devel-ubuntu22.04 /usr/local/cuda-12.8 /usr/local/cuda
RUN echo /usr/local/cuda/lib64 > /etc/ld.so.conf.d/cuda.conf && ldconfig
USER unonnx
RUN python -c "from unonnx.processes import cargo; cargo.build_dependencies('cuda')"
CMD ["worker", "--queue", "gpu"]
