# Build from the repository's root: docker build -f kube/Dockerfile --target TARGET .
FROM golang:1.26 AS source
ENV CGO_ENABLED=0
WORKDIR /src
COPY . .

FROM source AS build-volkit
RUN go build -trimpath -o /out/ ./cmd/volkit

FROM source AS build-volkit-kube
RUN go -C kube build -trimpath -o /out/ ./cmd/volkit-kube

# The volkit command, with the programs that the image plugin runs.
FROM debian:trixie-slim AS volkit
RUN apt-get update \
 && apt-get install -y --no-install-recommends e2fsprogs mount util-linux xfsprogs \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build-volkit /out/volkit /usr/local/bin/
ENTRYPOINT ["volkit"]

FROM scratch AS volkit-kube
COPY --from=build-volkit-kube /out/volkit-kube /
USER 65532:65532
ENTRYPOINT ["/volkit-kube"]
