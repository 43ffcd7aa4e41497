# The CUDA training image. torch's wheels bring CUDA, cuDNN and NCCL, so the host needs only NVIDIA's driver.
#
#   docker build -f docker/train.Dockerfile -t dgscale-train .
#   docker run --gpus all --shm-size 16g -v "$PWD/photos:/data:ro" -v "$PWD/runs:/workspace/runs" dgscale-train \
#     torchrun --nproc_per_node gpu -m dgscale.train --data /data
FROM python:3.11-slim-bookworm

# torch.compile builds its kernels with a C++ compiler, and launchers/deepspeed.sh needs pkill.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ procps \
    && rm -rf /var/lib/apt/lists/*

# The large wheels get a layer of their own, which a change to dgscale does not rebuild.
RUN pip install --no-cache-dir torch==2.14.1 torchvision==0.29.1

COPY pyproject.toml README.md /src/
COPY dgscale /src/dgscale
RUN pip install --no-cache-dir "/src[deepspeed]" && rm -rf /src

COPY launchers /opt/launchers
RUN useradd --create-home --uid 1000 dgscale && install -d -o dgscale /workspace /workspace/runs

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility PYTHONUNBUFFERED=1
USER 1000
WORKDIR /workspace
CMD ["dgscale", "--help"]
