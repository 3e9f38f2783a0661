package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// sandbox is what lets the example run anywhere with no set-up. A real agent needs none of this file.
type sandbox struct {
	endpoint, handle, root string
	mounter                mount.Mounter
	logger                 *zap.Logger

	readFile  func(string) ([]byte, error)
	writeFile func(string, []byte) error
	remove    func(string) error
}

func withSandbox(run func(context.Context, *sandbox) error) (err error) {
	s := &sandbox{
		mounter: mount.New(mount.Config{}), logger: zap.New(callPrinter{zapcore.NewNopCore()}),
		readFile: os.ReadFile, remove: os.Remove,
		writeFile: func(path string, data []byte) error { return os.WriteFile(path, data, 0o600) },
	}
	flag.StringVar(&s.endpoint, "csi", "", "the `endpoint` of a CSI driver to use in place of the embedded one")
	flag.StringVar(&s.handle, "handle", "", "the `id` of a volume that exists in that driver")
	flag.Parse()
	if (s.endpoint == "") != (s.handle == "") {
		return errors.New("give -csi and -handle together")
	}
	// Someone else's driver mounts in its own namespace, where we must be to see the result.
	var noNamespace error
	if s.endpoint == "" {
		noNamespace = mounttest.Isolate()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	dir, err := os.MkdirTemp("", "vk")
	if err != nil {
		return err
	}
	s.root = filepath.Join(dir, "root")
	// Unlike os.RemoveAll, this stops at a mount that a failed release has left.
	defer func() {
		if noNamespace != nil {
			err = errors.Join(err, os.RemoveAll(dir))
		} else {
			err = errors.Join(err, s.mounter.RemoveAll(context.Background(), dir))
		}
	}()
	if s.endpoint != "" {
		fmt.Println("Using real mounts, and the driver at", s.endpoint)
		return run(ctx, s)
	}

	if noNamespace == nil {
		fmt.Println("Using real mounts, in a private mount namespace.")
	} else {
		fmt.Printf("Using fake mounts (%v).\n", noNamespace)
		fake := mounttest.NewAt(dir)
		s.mounter, s.readFile, s.writeFile = fake, fake.ReadFile, fake.WriteFile
		s.remove = func(path string) error { return os.Remove(fake.Resolve(path)) }
	}
	driver, err := csitest.Start(csitest.Config{Mounter: s.mounter, Dir: dir, Attach: true, Stage: true, Attributes: map[string]string{}})
	if err != nil {
		return err
	}
	s.endpoint, s.handle = driver.Endpoint(), driver.AddVolume("demo").Handle
	return errors.Join(run(ctx, s), driver.Close(), driver.Err())
}

// callPrinter shows the adapter's debug log of volume calls, and nothing else.
type callPrinter struct{ zapcore.Core }

func (callPrinter) Enabled(zapcore.Level) bool          { return true }
func (p callPrinter) With([]zapcore.Field) zapcore.Core { return p }

func (p callPrinter) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(e, p)
}

func (callPrinter) Write(_ zapcore.Entry, fields []zapcore.Field) error {
	for _, f := range fields {
		if f.Key == "rpc" && strings.HasSuffix(f.String, "Volume") {
			fmt.Println("    CSI:", f.String)
		}
	}
	return nil
}
