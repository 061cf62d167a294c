version: v2
inputs:
  - directory: proto
  - directory: server/internal/config
plugins:
  - local: .tools/bin/protoc-gen-go
    out: .
    opt: module=github.com/cluster-api-lathe/lathe
  - local: .tools/bin/protoc-gen-go-grpc
    out: .
    opt: module=github.com/cluster-api-lathe/lathe
