TOOLS := $(CURDIR)/.cache/tools
GOLANGCI := v2.16.0
PYTHON_TOOLS := ruff==0.17.8 mypy==2.5.0
NODE_TOOLS := eslint@10.17.0 @eslint/js@10.0.1 globals@17.16.0 typescript@7.1.2 @types/node@26.6.13

list_sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))

.PHONY: build release cross-compile test race fuzz lint e2e soak bench

# STATIC=1 excludes the libllama backend, whose loader makes the binary dynamically linked.
build:
	CGO_ENABLED=0 go build -trimpath $(if $(STATIC),-tags static) -o bin/llamada ./cmd/llamada

VERSION = $(shell git describe --tags --always --dirty)
TARGETS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

release:
	deploy/release '$(VERSION)' $(TARGETS)

# Compiles and links the binary for each of TARGETS. The host's binary comes from "build". The others are discarded, so they are
# compiled without optimization or debug information, which saves about 40% of the CPU time.
cross-compile: build
	set -ex; for target in $(filter-out $(shell go env GOHOSTOS)/$(shell go env GOHOSTARCH),$(TARGETS)); do \
		GOGC=400 CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} \
			go build -trimpath -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o /dev/null ./cmd/llamada; \
	done

test:
	go test ./...

# The packages that start goroutines or share state between requests.
# The masks and the pipeline, whose own tests are slow under the detector, run concurrently in those of local and server.
RACE_PACKAGES = ./agent/... ./internal/base/fairqueue ./internal/base/tailbuffer ./internal/base/ttlcache \
	./internal/billing ./internal/billing/account ./internal/billing/db ./internal/billing/ledger ./internal/billing/topup \
	./internal/engine/backend/worker ./internal/engine/local ./internal/engine/remote/... \
	./internal/model/hub ./internal/pipeline/admission ./internal/pipeline/hosted \
	./internal/serve/gateway ./internal/serve/registry ./internal/serve/server

# The race detector needs cgo, and therefore a C compiler. SQLite and QuickJS, which are translated from C, are compiled without
# instrumentation or optimization, which would dominate the build time.
race:
	CGO_ENABLED=1 go test -race -short -gcflags='modernc.org/...=-race=false -d=checkptr=0 -N -l' $(RACE_PACKAGES)

# FOR is the duration of each fuzz target. "go test" fuzzes only one target at a time.
fuzz: FOR = 10s
fuzz:
	set -e; for package in $(sort $(dir $(shell grep -l '^func Fuzz' $(call list_sources,'*_test.go')))); do \
		targets=$$(go test -list '^Fuzz' ./$$package); \
		for target in $$(echo "$$targets" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FOR) ./$$package; \
		done; \
	done

lint: $(TOOLS)/golangci-lint-$(GOLANGCI) $(TOOLS)/python $(TOOLS)/node
	@! gofmt -l $(call list_sources,'*.go') | grep .
	go vet -tags e2e ./...
	go vet -tags static ./cmd/llamada ./internal/engine/...
	GOARCH=arm64 go vet ./internal/engine/backend/cpu/kernel
	$(TOOLS)/golangci-lint-$(GOLANGCI)/golangci-lint run --allow-parallel-runners
	for source in $(call list_sources,'*.c'); do gcc -std=c23 -Wall -Wextra -Werror -fanalyzer -c -o /dev/null $$source || exit; done
	$(TOOLS)/python/bin/ruff check --no-cache $(call list_sources,'*.py')
	$(TOOLS)/python/bin/ruff format --no-cache --check $(call list_sources,'*.py')
	$(TOOLS)/python/bin/mypy --strict --ignore-missing-imports --cache-dir $(TOOLS)/mypy $(call list_sources,'*.py' ':!e2e')
	NODE_PATH=$(TOOLS)/node/node_modules $(TOOLS)/node/node_modules/.bin/eslint $(call list_sources,'*.js' '*.mjs')
	$(TOOLS)/node/node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict --target esnext --module nodenext --moduleDetection force \
		--typeRoots $(TOOLS)/node/node_modules/@types --types node $(call list_sources,'*.js' '*.mjs' ':!e2e' ':!eslint.config.js')

# RUN is a regular expression that selects tests by name. QUICK=1 skips the slow tests.
e2e:
	go test -tags e2e -count=1 -timeout 90m -v -run '$(RUN)' $(if $(QUICK),-short) ./e2e

# FOR is the duration of the soak test.
soak: FOR = 10m
soak:
	go test -tags e2e -count=1 -timeout 0 -v -run Soak ./e2e -soak $(FOR)

bench:
	set -e; for benchmark in bench/*/run; do $$benchmark; done

$(TOOLS)/golangci-lint-$(GOLANGCI):
	GOBIN=$@ go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI)

$(TOOLS)/python: Makefile .python-version
	python$$(cat .python-version) -m venv --clear $@
	$@/bin/pip install --quiet --disable-pip-version-check $(PYTHON_TOOLS)
	touch $@

$(TOOLS)/node: Makefile
	npm install --silent --prefix $@ $(NODE_TOOLS)
	touch $@
