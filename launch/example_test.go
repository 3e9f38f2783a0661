package launch_test

import (
	"context"
	"log"

	"github.com/volkit/volkit/launch"
	"github.com/volkit/volkit/node"
)

// Record a driver on this machine's node, and become it.
func Example() {
	ctx := context.Background()
	client := node.NewClient(node.Config{})
	process, err := launch.Check(node.DriverProcess{
		Name: "hostpath",
		Args: []string{"hostpathplugin", "--endpoint={endpoint}", "--nodeid={node}", "--statedir={state}"},
	})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := client.AddDriver(ctx, process); err != nil {
		log.Fatal(err)
	}
	added, err := client.DriverProcesses("hostpath")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(launch.Exec(ctx, added[0]))
}
