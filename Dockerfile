# Ray with this package, for rayjob.yaml:  docker build --tag diwift-dist .
# For GPU nodes, add:                      --build-arg VARIANT=gpu --build-arg TORCH_BACKEND=cu130
ARG VARIANT=cpu
FROM rayproject/ray:2.61.0-py311-${VARIANT}

ARG TORCH_BACKEND=cpu
COPY --chown=ray:users . /home/ray/diwift-dist
RUN cd /home/ray/diwift-dist \
    && pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --torch-backend "${TORCH_BACKEND}" --constraint constraints.txt ".[api,s3]"
ENV RAY_USAGE_STATS_ENABLED=0
