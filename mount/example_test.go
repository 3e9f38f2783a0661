package mount_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// Real mounts need Linux and CAP_SYS_ADMIN.
func ExampleNew() {
	m := mount.New(mount.Config{})
	req := mount.MountRequest{Source: "tmpfs", Target: "/run/scratch", FSType: "tmpfs", Options: []string{"size=64m", "nosuid"}}
	if err := mount.EnsureMount(context.Background(), m, req); err != nil {
		log.Fatal(err)
	}
}

// Show a directory read-only, see that deletion stops at it, and take it away again.
func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	var m mount.Mounter = mounttest.NewAt(dir) // in a program: mount.New(mount.Config{})
	data, view := filepath.Join(dir, "data"), filepath.Join(dir, "view")
	check(os.Mkdir(data, 0o750))

	check(mount.EnsureBind(ctx, m, mount.BindRequest{Source: data, Target: view, ReadOnly: true}))
	info, err := m.Inspect(ctx, view)
	check(err)
	fmt.Println("mounted:", info.Mounted, "read-only:", info.ReadOnly)
	fmt.Println("deletion refused:", errors.Is(m.RemoveAll(ctx, view), mount.ErrMounted))

	check(mount.Clear(ctx, m, view))
	info, err = m.Inspect(ctx, view)
	check(err)
	fmt.Println("left:", info.Kind)
	check(m.RemoveAll(ctx, dir))
	// Output:
	// mounted: true read-only: true
	// deletion refused: true
	// left: nothing
}
