# A Debian-based image with Rust 1.95 or later, a C compiler and make.
ARG BUILDER_IMAGE=rust:1.95-bookworm
# Or any image with root certificates, libgcc and a glibc as new as the builder's.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILDER_IMAGE} AS build
ENV CARGO_HOME=/root/.cargo
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY crates crates
# Reported to the backend, such as 2026-01-31T12:00:00Z.
ARG BUILD_TIME
# The caches keep compiled dependencies between builds. Cargo goes by file times, which COPY keeps,
# so without `touch` an older checkout could get a newer one's code.
RUN --mount=type=cache,target=/root/.cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    find build.rs proto crates -type f -exec touch {} + \
 && cargo build --profile dist --locked --no-default-features \
 && install -D target/dist/athena-agent /out/bin/athena-agent \
 && install -d -m 0700 /out/lib/athena-agent
# What an empty base lacks: the binary's libraries, root certificates, a user, and a package list for scanners.
ARG RUNTIME_IMAGE
RUN mkdir /base && if [ "$RUNTIME_IMAGE" = scratch ]; then \
      mkdir -p /base/etc/ssl/certs /base/var/lib/dpkg \
   && cp --parents --dereference $(ldd /out/bin/athena-agent | grep -o '/[^ ]*') \
        /etc/ssl/certs/ca-certificates.crt /etc/os-release /etc/debian_version /base \
   && dpkg-query --status libc6 libgcc-s1 ca-certificates > /base/var/lib/dpkg/status \
   && echo 'athena-agent:x:65532:65532::/var/lib/athena-agent:/sbin/nologin' > /base/etc/passwd \
   && echo 'athena-agent:x:65532:' > /base/etc/group; \
    fi

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="athena-agent" \
      org.opencontainers.image.description="Streams Athena and Glue metadata to SYNQ" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /base/ /
COPY LICENSE /usr/share/doc/athena-agent/LICENSE
COPY --from=build /out/bin/athena-agent /usr/local/bin/athena-agent
COPY --from=build --chown=65532:65532 /out/lib/athena-agent /var/lib/athena-agent
# The only folder that is written to. ECS gives a task's volume this owner only if it is declared here.
VOLUME ["/var/lib/athena-agent"]
ENV PATH=/usr/local/bin:/usr/bin:/bin STATE_DIRECTORY=/var/lib/athena-agent TMPDIR=/var/lib/athena-agent
USER 65532:65532
EXPOSE 9464
HEALTHCHECK --interval=30s --timeout=10s --start-period=10s CMD ["athena-agent", "health"]
ENTRYPOINT ["athena-agent"]
CMD ["run"]
