# Each target installs the tools that it needs into .tools/.
TOOLS := $(CURDIR)/.tools
$(if $(word 2,$(CURDIR)),$(error Lathe cannot be built in a path that has a space))
TESTFLAGS ?=
# The packages that `make test` puts under the race detector.
RACE ?=

# The commit that `make compat` compares the proto files with. test/compat names it too.
LAST_RELEASE := 2454263

# What `make release` builds. Images are for the linux platforms.
VERSION ?= v0.1.0
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64
REGISTRY ?= ghcr.io/cluster-api-lathe
RELEASEFLAGS ?= -trimpath
DIST ?= $(CURDIR)/dist

# The property tests' seed, and the first of `make chaos`.
SEED ?= 1
# How many seeds `make chaos` runs, and the machine lifecycles of each.
SEEDS ?= 20
LIVES ?= 500
# Which rows `make bench` runs, as a regular expression. docs/benchmarks.md has their names, and the default.
BENCH ?=
# Which scenarios `make e2e` runs, as `go test -run` takes them.
SCENARIO ?= .
# Which targets `make fuzz` runs, as a regular expression, and for how long each.
FUZZ ?= .
FUZZTIME ?= 10m

# The guest image, and the versions of Kubernetes in it.
GUEST := $(TOOLS)/guest
GUEST_VERSIONS := v1.33.4 v1.34.3
# Directories are listed too, so that make notices a deleted file.
GUEST_FILES := $(wildcard $(addprefix tools/guest/files/,* */* */*/* */*/*/*))

buf                := github.com/bufbuild/buf/cmd/buf@v1.75.0
protoc-gen-go      := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
protoc-gen-go-grpc := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
golangci-lint      := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
grpcurl            := github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.3
controller-gen     := sigs.k8s.io/controller-tools/cmd/controller-gen@v0.21.0
kustomize          := sigs.k8s.io/kustomize/kustomize/v5@v5.8.2
setup-envtest      := sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3

# $(call tool,NAME) is a stamp file that carries the version, so that a new version is installed.
tool = $(TOOLS)/stamps/$(1)@$(lastword $(subst @, ,$($(1))))
VALIDATE_PROTO := $(TOOLS)/include/buf/validate/validate.proto

.PHONY: build demo sandbox test test-fast race compat bench chaos generate vet lint release clean kubernetes refuse-api-server cluster-api
.PHONY: bench-guests adopt-kills plan-diffs fuzz cluster e2e guest-tools guest-image guest-release self-hosting can-run-guests

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

demo: build
	@bin/lathe-sandbox demo

sandbox: build kubernetes cluster-api
	@bin/lathe-sandbox --kubernetes --dir bin/sandbox

cluster: guest-tools
	@exec bin/lathe-sandbox cluster

e2e: GUEST_TOOLS += guest-release
e2e: guest-tools
	CGO_ENABLED=0 go test -tags guests ./test/guests -v -count=1 -parallel 2 -timeout 90m -run '$(SCENARIO)' $(TESTFLAGS)

GOTEST = RAPID_SEED=$(SEED) PATH="$(TOOLS)/bin:$$PATH" LATHE_SKIPPED="$(TOOLS)/skipped" go test -count=1 -timeout 40m $(TESTFLAGS)
RACED = $(if $(RACE),$(shell go list $(RACE)))
# The tests with Cluster API run last and alone, since some have deadlines of seconds. They mostly wait, so many run at once.
ALONE = $(shell go list ./test/chaos ./test/upgrade ./test/capi)

test: $(call tool,grpcurl) $(call tool,kustomize) kubernetes cluster-api
	@: >$(TOOLS)/skipped
	$(if $(RACE),CGO_ENABLED=1 $(GOTEST) -race $(RACED))
	@$(GOTEST) $(filter-out $(RACED) $(ALONE),$(shell go list ./...))
	$(GOTEST) -p 1 -parallel 8 $(ALONE)
	@sort -u $(TOOLS)/skipped

# The race detector on the Go client, the controller and the worker, and on the controller that test/capi runs.
race:
	LATHE_RACE_CONTROLLER=true $(MAKE) test RACE="./clients ./controller/... ./server/..."

# What `make test-fast` leaves out: the packages that need an API server or built programs, and those that are slow.
NOT_FAST = ./server/internal/backend/kubevirt ./server/internal/backend/oci ./internal/sim/kubevirt \
	$(filter-out ./test/compat ./test/internal,$(wildcard ./test/*))
FAST = $(filter-out $(shell go list -e $(NOT_FAST)),$(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...))

# Go's test cache stays on, so a second run repeats only what an edit has reached.
test-fast:
	@RAPID_SEED=$(SEED) NO_API_SERVER=1 go test -short -vet=off -p 4 -parallel 4 $(TESTFLAGS) $(FAST)
	@echo "left out: the tests that run cloud-init or sshd, and these packages:" $(NOT_FAST)

# buf reads the release from a folder, because it imports a file that is not in git.
compat: $(call tool,buf) $(VALIDATE_PROTO)
	old=$$(mktemp -d) && trap 'rm -rf "$$old"' EXIT && \
	git archive --output "$$old/release.tar" $(LAST_RELEASE) buf.yaml '*.proto' && tar -xf "$$old/release.tar" -C "$$old" && \
	mkdir "$$old/.tools" && cp -R $(TOOLS)/include "$$old/.tools" && \
	$(TOOLS)/bin/buf breaking --against "$$old"
	go test -count=1 -vet=off ./test/compat

BENCH_HAS_GUESTS = echo RealGuests | grep -Eq '$(BENCH)'
bench: kubernetes cluster-api
	@if $(BENCH_HAS_GUESTS); then $(MAKE) -s can-run-guests; fi
	go test ./test/bench -run '^$$' -bench . -benchtime 1x -timeout 0 $(TESTFLAGS) -args -rows '$(BENCH)'
	@if $(BENCH_HAS_GUESTS); then $(MAKE) --no-print-directory bench-guests; fi

# The last row of `make bench`, and the only one that needs root. `make bench` checks for that before it begins.
bench-guests: guest-tools
	CGO_ENABLED=0 go test -tags guests ./test/guests -run '^$$' -bench RealGuests -benchtime 1x -timeout 30m $(TESTFLAGS)

# All the tests of lathe adopt. `make test` leaves out those that kill it after each write, and the rarer clusters.
adopt-kills: kubernetes cluster-api
	go test ./test/capi -v -count=1 -parallel 8 -timeout 30m -run TestAdopt -args -every-kill

# Two of `go test -fuzz`'s habits would leave little time for fuzzing. It spends up to a minute on shrinking each new
# input, and it counts coverage in every dependency. So this shrinks nothing, and instruments only Lathe's own packages.
fuzz:
	@targets=$$(git grep --untracked -o '^func Fuzz[A-Za-z0-9_]*' -- '*_test.go' | sed 's/:func / /' | grep -E '$(FUZZ)') || \
		{ echo 'FUZZ=$(FUZZ) matches no fuzz target' >&2; exit 1; }; \
	echo "$$targets" | while read -r file target; do \
		echo "$$target"; \
		go test "./$$(dirname "$$file")" -v -vet=off -run '^$$' -timeout 0 -gcflags "$$(go list -m)/...=-d=libfuzzer" -args \
			-test.fuzz "^$$target$$" -test.fuzztime $(FUZZTIME) -test.fuzzminimizetime 0 -test.fuzzcachedir $(TOOLS)/fuzz || exit 1; \
	done

# The test of lathe plan diff for each kind of edit, where `make test` takes a sample.
plan-diffs: kubernetes cluster-api
	go test ./test/capi -v -count=1 -parallel 4 -timeout 30m -run TestPlanDiff -args -every-edit

# This skips the parts that bin/chaos shows to have passed on the same code. SEEDS=1 replays one seed and nothing else, and
# SEEDS=0 runs all but the seeds. Those two skip nothing. GOGC trades memory for time in every program of the run.
chaos: kubernetes cluster-api
	GOGC=400 go test ./test/chaos -v -count=1 -parallel 4 -timeout 0 $(if $(filter 1,$(SEEDS)),-run '^TestChaos$$') \
		-args -seed $(SEED) -seeds $(SEEDS) -lives $(LIVES) -results $(CURDIR)/bin/chaos \
		$(if $(filter 1,$(SEEDS)),,-restores 2 -safeguards) $(if $(filter 0 1,$(SEEDS)),,-resume)

generate: $(call tool,buf) $(call tool,protoc-gen-go) $(call tool,protoc-gen-go-grpc) $(call tool,controller-gen) $(VALIDATE_PROTO)
	$(TOOLS)/bin/buf format --write proto
	$(TOOLS)/bin/buf format --write server/internal/config
	$(TOOLS)/bin/buf generate
	$(TOOLS)/bin/controller-gen object crd paths=./controller/api/... output:crd:dir=deploy/crds
	$(TOOLS)/bin/buf build --as-file-descriptor-set --output $(TOOLS)/image.binpb
	cd tools && go run ./crdblocks $(TOOLS)/image.binpb ../deploy/crds/infrastructure.*.yaml
	cd tools && go run ./apidoc $(TOOLS)/image.binpb >../docs/api-reference.md

vet:
	go vet -tags guests ./...
	cd tools && go vet ./...
	cd tools/guest && go vet ./...

lint: $(call tool,buf) $(call tool,golangci-lint) $(VALIDATE_PROTO)
	$(TOOLS)/bin/buf lint
	$(TOOLS)/bin/golangci-lint run ./...
	cd tools && $(TOOLS)/bin/golangci-lint run ./...
	cd tools/guest && $(TOOLS)/bin/golangci-lint run ./...

release: $(call tool,kustomize)
	cd tools && go run ./release -source .. -kustomize $(TOOLS)/bin/kustomize -out "$(DIST)" \
		-version "$(VERSION)" -platforms "$(PLATFORMS)" -registry "$(REGISTRY)" -build-flags "$(RELEASEFLAGS)"

# What a simulated Kubernetes cluster needs. Tests and the sandbox ask for this themselves.
kubernetes: $(if $(NO_API_SERVER),refuse-api-server) $(TOOLS)/crds $(TOOLS)/kubernetes

refuse-api-server:
	$(error A test in `make test-fast` needs an API server. Skip it under -short, or add its package to NOT_FAST)

# Cluster API's managers with their manifests, and clusterctl.
cluster-api: $(TOOLS)/cluster-api

can-run-guests:
	$(eval lack := $(shell tools/guest/check.sh))
	@$(if $(lack),$(error Guests need $(lack)),:)

# The lock is the one that the sandbox takes to call make. After sudo, the user's other targets must still be able to write.
GUEST_TOOLS = build kubernetes cluster-api guest-image
guest-tools: can-run-guests
	@echo "Building Lathe, Cluster API and the guest image. The first time, this takes several minutes."
	@flock --close Makefile $(MAKE) -s $(GUEST_TOOLS)
	@[ -z "$$SUDO_UID" ] || find bin $(TOOLS) -path $(GUEST) -prune -o -exec chown -h "$$SUDO_UID:$$SUDO_GID" {} +

guest-image: can-run-guests $(GUEST)/layers

# The image has devices and setuid programs, which are not for the host's users.
$(GUEST): | can-run-guests
	mkdir -p $(TOOLS) && mkdir -m 700 $@

# The release that `make e2e` tests. Without -trimpath it shares the build cache with everything else.
guest-release:
	$(MAKE) --no-print-directory release DIST=$(GUEST)/release PLATFORMS=linux/$$(go env GOARCH) RELEASEFLAGS=

# What the self-hosting scenario installs besides Lathe. It asks for this itself.
self-hosting: $(GUEST)/self-hosting

clean:
	rm -rf bin dist $(TOOLS)

$(TOOLS)/stamps/%:
	GOBIN="$(TOOLS)/bin" go install $($(firstword $(subst @, ,$*)))
	@mkdir -p $(@D) && touch $@

$(VALIDATE_PROTO): tools/go.mod
	@mkdir -p $(@D)
	cd tools && go run ./printvalidate >$@.new
	@mv $@.new $@

$(TOOLS)/crds: go.mod $(call tool,controller-gen)
	rm -rf $@ $@.new
	$(TOOLS)/bin/controller-gen crd:allowDangerousTypes=true,maxDescLen=0 output:crd:dir=$@.new \
		paths=kubevirt.io/api/core/v1 paths=kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1
	mv $@.new $@

# A link to a directory that holds etcd and kube-apiserver. KUBEBUILDER_ASSETS and PATH come first at run time too.
$(TOOLS)/kubernetes:
	@mkdir -p $(@D) && rm -f $@
	@if [ -x "$$KUBEBUILDER_ASSETS/kube-apiserver" ] || { command -v etcd && command -v kube-apiserver; } >/dev/null; then \
		exit 0; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(TOOLS)/conda --channel conda-forge kubernetes-server kubernetes-client etcd && \
		ln -s conda/bin $@; \
	else \
		$(MAKE) $(call tool,setup-envtest) && \
		found=$$($(TOOLS)/bin/setup-envtest use 1.34.x --bin-dir $(TOOLS)/envtest --print path) && ln -s "$$found" $@; \
	fi

$(TOOLS)/cluster-api: tools/go.mod
	rm -rf $@ $@.new
	cd tools && CGO_ENABLED=0 go build -o $@.new/clusterctl sigs.k8s.io/cluster-api/cmd/clusterctl
	cd tools && source=$$(go list -m -f '{{.Dir}}' sigs.k8s.io/cluster-api) && \
	for part in core bootstrap/kubeadm controlplane/kubeadm; do \
		CGO_ENABLED=0 go build -o $@.new/$$part/manager sigs.k8s.io/cluster-api/$$part && mkdir $@.new/$$part/crds && \
		cp "$$source/$$part"/config/crd/bases/*.yaml $@.new/$$part/crds && \
		cp "$$source/$$part/config/webhook/manifests.yaml" $@.new/$$part/webhooks.yaml || exit 1; \
	done
	mv $@.new $@

$(GUEST)/debian: tools/guest/debian.sh tools/guest/lib.sh | $(GUEST)
	tools/guest/debian.sh $@

$(GUEST)/kubernetes/%/bin/kubeadm: | $(GUEST)
	micromamba create --yes --quiet --no-deps --prefix $(GUEST)/kubernetes/$* --channel conda-forge \
		$(foreach part,server node client,kubernetes-$(part)=$(*:v%=%))

$(GUEST)/bin/etcd: tools/guest/go.mod | $(GUEST)
	cd tools/guest && CGO_ENABLED=0 go build -ldflags=-s -o $@ go.etcd.io/etcd/server/v3
	@touch $@

$(GUEST)/bin/%: tools/guest/go.mod tools/guest/%/*.go | $(GUEST)
	cd tools/guest && CGO_ENABLED=0 go build -ldflags=-s -o $@ ./$*
	@touch $@

$(GUEST)/layers: $(GUEST)/debian $(GUEST_VERSIONS:%=$(GUEST)/kubernetes/%/bin/kubeadm) \
		$(addprefix $(GUEST)/bin/,etcd coredns kubevip podnetwork) \
		$(addprefix tools/guest/,layers.sh pack.sh kube-proxy.sh) $(GUEST_FILES) deploy/templates/cluster-template-vsphere.yaml
	tools/guest/layers.sh $(GUEST)

$(GUEST)/self-hosting: $(GUEST)/bin/certmanager $(TOOLS)/cluster-api $(call tool,kustomize) \
		$(addprefix tools/guest/,selfhosting.sh pack.sh certmanager/deployment.yaml)
	tools/guest/selfhosting.sh $(TOOLS) $@
