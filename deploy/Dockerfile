# From the repository's root: docker build -f deploy/Dockerfile -t zabra:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p zabra -p zabractl -p zabra-bench

FROM debian:bookworm-slim
RUN useradd --uid 10001 --user-group --home-dir /var/lib/zabra --shell /usr/sbin/nologin zabra \
    && install -d -o zabra -g zabra -m 700 /var/lib/zabra \
    && install -d /etc/zabra \
    && printf '%s\n' dataDir=/var/lib/zabra tickTime=2000 clientPort=2181 \
        admin.serverAddress=0.0.0.0 admin.serverPort=8080 >/etc/zabra/zoo.cfg
COPY --from=build /source/target/release/zabra /source/target/release/zabractl \
    /source/target/release/zabra-bench /usr/bin/
USER 10001:10001
WORKDIR /var/lib/zabra
VOLUME /var/lib/zabra
EXPOSE 2181 2888 8080
CMD ["zabra", "/etc/zabra/zoo.cfg"]
