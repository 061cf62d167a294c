# Each target installs the tools that it needs into .tools/.
TOOLS := $(CURDIR)/.tools
TESTFLAGS ?=

buf                := github.com/bufbuild/buf/cmd/buf@v1.75.0
protoc-gen-go      := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
protoc-gen-go-grpc := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
golangci-lint      := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
grpcurl            := github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.3

# $(call tool,NAME) is a stamp file that carries the version, so that a new version is installed.
tool = $(TOOLS)/stamps/$(1)@$(lastword $(subst @, ,$($(1))))
VALIDATE_PROTO := $(TOOLS)/include/buf/validate/validate.proto

.PHONY: build demo test generate lint clean

build:
	go build -o bin/ ./cmd/...

demo: build
	@bin/lathe-sandbox demo

test: $(call tool,grpcurl)
	PATH="$(TOOLS)/bin:$$PATH" go test $(TESTFLAGS) ./...

generate: $(call tool,buf) $(call tool,protoc-gen-go) $(call tool,protoc-gen-go-grpc) $(VALIDATE_PROTO)
	$(TOOLS)/bin/buf format --write proto
	$(TOOLS)/bin/buf format --write server/internal/config
	$(TOOLS)/bin/buf generate

lint: $(call tool,buf) $(call tool,golangci-lint) $(VALIDATE_PROTO)
	$(TOOLS)/bin/buf lint
	$(TOOLS)/bin/golangci-lint run ./...
	cd tools && $(TOOLS)/bin/golangci-lint run ./...

clean:
	rm -rf bin $(TOOLS)

$(TOOLS)/stamps/%:
	GOBIN="$(TOOLS)/bin" go install $($(firstword $(subst @, ,$*)))
	@mkdir -p $(@D) && touch $@

$(VALIDATE_PROTO): tools/go.mod
	@mkdir -p $(@D)
	cd tools && go run ./printvalidate >$@.new
	@mv $@.new $@
