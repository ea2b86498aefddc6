# From the repository's root: docker build -f deploy/Dockerfile -t toprecs .
FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/toprecs \
    && /opt/toprecs/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src[registry]"

FROM python:3.11-slim
COPY --from=build /opt/toprecs /opt/toprecs
RUN useradd --uid 10001 --user-group --no-create-home toprecs \
    && install -d -o toprecs -g toprecs /data
USER 10001:10001
WORKDIR /data
VOLUME /data
# Kernels are compiled for the CPU that runs them, so at the first start, and kept on the volume.
ENV PATH=/opt/toprecs/bin:$PATH \
    NUMBA_CACHE_DIR=/data/kernels \
    TOPRECS_DATA=/data/store \
    TOPRECS_HOST=0.0.0.0 \
    TOPRECS_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=10m \
    CMD ["python", "-c", "import http.client, os; \
probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['TOPRECS_PORT'])); \
probe.request('GET', '/ready'); raise SystemExit(probe.getresponse().status != 200)"]
ENTRYPOINT ["toprecs"]
CMD ["serve"]
