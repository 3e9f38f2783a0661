// Package engines tests "volkit agent --docker" with the real Docker and Podman. Run it with "make engines".
package engines
