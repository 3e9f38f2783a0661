MODULES := . kube bench test/sanity examples/tracing
GOLANGCI_LINT ?= golangci-lint

.PHONY: test race model kube kubelet sanity engines tracing outside pin lab lab-short build lint portable bench bench-check

# The library's tests. They need only Go, and run as root or not.
test:
	go test ./...

race:
	CGO_ENABLED=1 go test -race -shuffle=on ./...

# 24,000 random histories of the manager: 4,000 of each of the six mixes. Another SEED gives others.
SEED ?= 1
model:
	go test ./manager -run '^TestModel$$' -v -timeout 30m -rapid.checks=4000 -rapid.seed=$(SEED)

# Most of these need KUBEBUILDER_ASSETS: see docs/kubernetes.md.
kube:
	go -C kube test ./...

# The image driver under a real kubelet. It needs root, containerd and KUBEBUILDER_ASSETS: see docs/kubernetes.md.
kubelet:
	go -C kube test -tags kubelet -count 1 -timeout 20m -v -run '^TestKubelet$$' ./cmd/volkit-kube

# The CSI conformance suite, against the drivers in this repository.
sanity:
	go -C test/sanity test ./...

# "volkit agent --docker" with the real Docker and Podman. It needs root: see docs/docker.md.
engines:
	go test -tags engines -count 1 -parallel 4 -timeout 30m ./test/engines

# The OpenTelemetry example, which is a module of its own.
tracing:
	go -C examples/tracing test ./...

# The last commit of the library and of kube, through go get and go install.
outside:
	go test -tags outside -timeout 30m ./test/outside

# Makes kube's go.mod name this commit or tag of the library: see CONTRIBUTING.md.
PIN ?= main
pin:
	kube/pin.sh $(PIN)

# Stock kernels, NFS, systemd and power cuts, in qemu. It needs root on Debian: see docs/lab.md.
LAB = go test -tags lab -count 1 -p 1 -v
lab:
	$(LAB) -timeout 4h ./test/lab/...

lab-short:
	$(LAB) -timeout 30m ./test/lab -run 'TestPackages/5.10/mounttest|TestNFS/6.1/v4.2/(conformance|deleted)|TestAMountedExt4Grows/6.1'
	$(LAB) -timeout 30m ./test/lab/power -run TestPowerCuts -cuts 2

build:
	set -e; for m in $(MODULES); do CGO_ENABLED=0 go -C $$m build -o /dev/null ./...; done

lint:
	set -e; for m in $(MODULES); do (cd $$m && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yml ./...); done

portable:
	GOOS=darwin go vet ./...
	GOOS=windows go vet ./...

# The figures of docs/speed.md.
bench:
	go run -C bench .

# Only that every benchmark runs.
bench-check:
	go -C bench test ./...
	go test -run '^$$' -bench . -benchtime 1x $$(dirname $$(grep -rl '^func Benchmark' --include '*_test.go' --exclude-dir kube .) | sort -u)
	go -C kube test -short -run '^$$' -bench . -benchtime 1x ./internal/controller
