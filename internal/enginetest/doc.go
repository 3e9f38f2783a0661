// Package enginetest runs Docker and Podman for tests and benchmarks, in mount, network and process namespaces of their own.
// It needs Linux and root, and leaves the machine's own engines alone.
package enginetest
