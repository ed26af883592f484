FROM python:3.13-slim-trixie AS build
WORKDIR /source
COPY requirements/serve.txt .
RUN python -m venv /opt/priorfit \
    && /opt/priorfit/bin/pip install --no-cache-dir --no-deps --requirement serve.txt
COPY pyproject.toml README.md ./
COPY app app
RUN /opt/priorfit/bin/pip install --no-cache-dir --no-deps . \
    && /opt/priorfit/bin/pip uninstall --yes pip

FROM python:3.13-slim-trixie
RUN useradd --uid 10001 --no-create-home priorfit \
    && install --directory --owner priorfit /data
COPY --from=build /opt/priorfit /opt/priorfit
# Compiled kernels depend on the processor, so they are made at the first start and kept on the volume.
ENV PATH=/opt/priorfit/bin:$PATH \
    NUMBA_CACHE_DIR=/data/kernels \
    PRIORFIT_HOST=0.0.0.0 \
    PRIORFIT_PORT=8000 \
    PRIORFIT_STORE=/data/priorfit.db
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(f'http://127.0.0.1:{os.environ[\"PRIORFIT_PORT\"]}/health')"]
ENTRYPOINT ["priorfit"]
CMD ["serve"]
