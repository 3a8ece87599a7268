FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY scripts/image-files.sh scripts/
COPY src src
RUN scripts/image-files.sh release /files

# To pack files that were built elsewhere, give --build-context files=FOLDER.
FROM scratch AS files
COPY --from=build /files/ /

FROM scratch
COPY --from=files / /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/rdi"]
