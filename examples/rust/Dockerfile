FROM rust:1-slim AS build
COPY train.rs .
RUN rustc --edition=2021 -O -C target-feature=+crt-static train.rs

FROM scratch
COPY --from=build /train /train
