# Build from the repository root: docker build --file deploy/Dockerfile --tag llamada .
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# The distroless static image has no dynamic loader.
RUN make build STATIC=1 && GOFLAGS=-tags=static deploy/notices >NOTICES.txt && mkdir /data

FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /src/bin/llamada /usr/local/bin/
COPY --from=build /src/LICENSE /src/NOTICES.txt /usr/share/doc/llamada/
# The home directory holds the database, the quantized weights and the model downloads.
COPY --from=build --chown=nonroot:nonroot /data /data
ENV HOME=/data
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["llamada"]
CMD ["serve", "--listen", "0.0.0.0:8080"]
