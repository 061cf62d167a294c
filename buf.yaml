version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD, COMMENTS]
      # Several services have a Get or a List, so messages are named for verb and noun instead.
      except: [RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
  # The worker's config file, which is no part of the gRPC API.
  - path: server/internal/config
    lint:
      use: [BASIC, COMMENTS, PROTOVALIDATE]
  # `make generate` prints buf/validate/validate.proto here, so that buf needs no registry.
  - path: .tools/include
    lint:
      ignore: [.tools/include]
breaking:
  use: [FILE]
