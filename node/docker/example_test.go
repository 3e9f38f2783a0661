package docker_test

import (
	"context"
	"log"

	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/node/docker"
)

// Serve this machine's node to Docker, as "volkit agent --docker" does.
func Example() {
	ctx := context.Background()
	n, err := node.Open(ctx, node.Config{})
	if err != nil {
		log.Fatal(err)
	}
	handler, err := docker.New(ctx, n, docker.Config{})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := handler.Listen(ctx, docker.DefaultSocket)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(handler.Serve(ctx, listener)) }()
	log.Fatal(n.Serve(ctx, node.AgentConfig{})) // it retries the releases that fail
}
