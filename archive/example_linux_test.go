package archive_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/archive"
)

// Copy one directory to another through a stream. Each could be the path of a holder.
func Example() {
	from, _ := os.MkdirTemp("", "from")
	to, _ := os.MkdirTemp("", "to")
	defer func() { _, _ = os.RemoveAll(from), os.RemoveAll(to) }()
	_ = os.WriteFile(filepath.Join(from, "greeting"), []byte("hello"), 0o600)

	ctx := context.Background()
	var stream bytes.Buffer
	if err := archive.Write(ctx, &stream, from, archive.Options{Size: 1 << 30}); err != nil {
		log.Panic(err)
	}
	reader, err := archive.Open(&stream)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = reader.Close() }()
	if err := reader.Extract(ctx, to, archive.Options{}); err != nil {
		log.Panic(err)
	}
	text, _ := os.ReadFile(filepath.Join(to, "greeting"))
	fmt.Println(string(text), reader.Size)
	// Output: hello 1073741824
}
