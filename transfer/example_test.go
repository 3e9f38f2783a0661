package transfer_test

import (
	"context"
	"io"
	"log"
	"os"
	"os/exec"

	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/transfer"
)

// Move a volume to another class, on this machine's node.
func Example() {
	ctx := context.Background()
	client := node.NewClient(node.Config{})
	reader, writer := io.Pipe()
	go func() {
		_, err := transfer.Export(ctx, client, writer, transfer.ExportRequest{Volume: "data"})
		_ = writer.CloseWithError(err)
	}()
	_, err := transfer.Import(ctx, client, reader, transfer.ImportRequest{Volume: "moved", Class: "ebs"})
	_ = reader.CloseWithError(err)
	if err != nil {
		log.Fatal(err)
	}
}

// Back up a volume as it is at one instant.
func ExampleStart() {
	cmd := exec.Command("restic", "backup", ".")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	process, err := transfer.Start(context.Background(), node.NewClient(node.Config{}), cmd, transfer.RunRequest{Volume: "data", Snapshot: true})
	if err != nil {
		log.Fatal(err)
	}
	exited, released := process.Wait()
	log.Println(exited, released)
}
