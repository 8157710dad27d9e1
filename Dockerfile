# The official postgres image, with pg_freshness and its worker. Untested: see docs/operations.md.
#   docker build --build-arg PG_MAJOR=18 -t pg_freshness .
#   docker run -e PGHOST=db -e PGUSER=worker -e PGPASSWORD --user nobody pg_freshness pg-freshness-worker --allow ORIGIN
ARG PG_MAJOR=18

FROM rust:1.95-bookworm AS rust

# The build has the same C library and server as the image that will load it.
FROM postgres:${PG_MAJOR}-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates gcc libc6-dev libclang-dev libssl-dev make pkg-config "postgresql-server-dev-$PG_MAJOR"
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /src
COPY . .
RUN make install PG="$PG_MAJOR" DESTDIR=/out

FROM postgres:${PG_MAJOR}-bookworm
# The worker checks its sources' certificates against these.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/usr/ /usr/
