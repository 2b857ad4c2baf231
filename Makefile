PREFIX ?= /usr/local
# Flags for bench/run.py, such as: make bench BENCH="--only all_reduce"
BENCH ?=

.PHONY: build demo test asan tsan lint bench install packages
.NOTPARALLEL:

configure = cmake --preset $(1) --log-level=WARNING
check = $(call configure,$(1)) && cmake --build build/$(1) && \
        ctest --test-dir build/$(1) --output-on-failure --no-tests=error

build: packages
	$(call configure,release)
	cmake --build build/release --target tutti tutti_cli tutti_cann

demo: build
	build/release/bin/tutti bench all_reduce -n 2 --max-bytes 16M --factor 8

test: packages
	$(call check,release)

asan tsan: packages
	$(call check,$@)

lint:
	scripts/lint

bench:
	@scripts/install-packages build python
	python3 bench/run.py $(BENCH)

install: build
	cmake --install build/release --prefix "$(PREFIX)"

packages:
	@scripts/install-packages build
