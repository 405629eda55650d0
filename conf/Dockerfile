# NOT RUN: no test builds or starts this image, unlike the .deb and the tarball.
#
#   docker build -f conf/Dockerfile -t keyweir .
#   docker run -p 8787:8787 --stop-timeout 630 -v keyweir:/var/lib/keyweir \
#     -e PROXY_API_KEY -e ANTHROPIC_API_KEY keyweir
#
# For a config file, mount its folder and add: --config /etc/keyweir/keyweir.toml
# A container ends with its first process, so replace the container instead of using --upgrade.

FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends cmake
COPY . /src
RUN cargo install --locked --path /src --root /out

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 999 --user-group --home-dir /var/lib/keyweir keyweir \
    && install -d -o keyweir -g keyweir -m 0700 /var/lib/keyweir
COPY --from=build /out/bin/keyweir /usr/bin/keyweir
USER keyweir
WORKDIR /var/lib/keyweir
ENV XDG_DATA_HOME=/var/lib
VOLUME /var/lib/keyweir
EXPOSE 8787
ENTRYPOINT ["keyweir", "--listen", "0.0.0.0:8787"]
