package csitest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// Driver is a running CSI driver. Its methods are safe for concurrent use.
type Driver struct {
	cfg     atomic.Pointer[Config]
	dir     string
	ownsDir bool
	disk    disk
	life    context.Context // outlives callers, as a real driver's work does
	end     context.CancelFunc
	running sync.WaitGroup
	volumes sync.Map // handle to *vol
	owners  sync.Map // staging or target path to *vol

	// Locks nest in this order: creating, a volume's, catalog.
	creating  sync.Mutex // held by a call that makes a volume or snapshot
	catalog   sync.Mutex // guards snapshots and groups, and makes one step of a limit's check and use
	snapshots map[string]*snapshot
	groups    map[string]*group
	named     sync.Map // name to *vol
	deleted   sync.Map // set of handles
	issued    atomic.Int64

	serving sync.Mutex // guards stops, and orders Stop, Restart and Close
	stops   []func()

	mu       sync.Mutex // never held across I/O
	calls    []Call
	counts   map[string]int
	breaches []error
	flights  map[string][]*flight // by subject, oldest first
	hooks    []*hook              // copied on write
}

// New starts a driver that is closed with the test. Any breach of the caller's duties fails the test.
func New(t testing.TB, cfg Config) *Driver {
	t.Helper()
	d, err := Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		t.Helper()
		if err := errors.Join(d.Close(), d.Err()); err != nil {
			t.Error(err)
		}
	})
	return d
}

// Start starts a driver outside a test, or in one that expects breaches. Close it, then check Err.
func Start(cfg Config) (*Driver, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	dir, err := makeDir(cfg.Dir)
	if err != nil {
		return nil, fmt.Errorf("csitest: %w", err)
	}
	d := &Driver{dir: dir, ownsDir: cfg.Dir == "", counts: map[string]int{}, flights: map[string][]*flight{}}
	d.snapshots, d.groups = map[string]*snapshot{}, map[string]*group{}
	d.life, d.end = context.WithCancel(context.Background())
	d.cfg.Store(&cfg)
	if !cfg.NoMounts {
		if d.disk.mounter = cfg.Mounter; cfg.Mounter == nil {
			d.disk.mounter = mounttest.NewAt(dir)
		}
	}
	if err := d.Restart(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func makeDir(dir string) (string, error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return "", err
		}
		return filepath.Abs(dir)
	}
	base, err := filepath.Abs(os.TempDir())
	if err != nil || len(filepath.Join(base, "csi0123456789", controllerSocket)) > maxSocketPath {
		base = "/tmp"
	}
	return os.MkdirTemp(base, "csi")
}

// Close stops the driver for good, ends held calls without acting, and waits for the calls in
// progress. Like a real driver's exit, it unmounts nothing. Breaches are for Err to report.
func (d *Driver) Close() error {
	d.serving.Lock()
	defer d.serving.Unlock()
	if d.life.Err() != nil {
		return nil
	}
	d.stop()
	d.mu.Lock()
	d.end() // under mu, so that no call joins running after this
	d.mu.Unlock()
	d.running.Wait()
	if !d.ownsDir {
		return nil
	}
	return d.disk.removeAll(d.dir)
}

// Err returns the breaches so far, joined, or nil if there are none.
func (d *Driver) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Join(d.breaches...)
}

// Name returns the name that the driver reports.
func (d *Driver) Name() string { return d.cfg.Load().Name }

// AddVolume makes a volume exist, unless it does, and returns a new Spec for it. The handle
// may be any text. Calls for handles never added get NOT_FOUND. It panics if Dir is unwritable.
func (d *Driver) AddVolume(handle string) *volume.Spec {
	cfg := d.cfg.Load()
	v, err := d.newVolume(cfg, handle)
	if err != nil {
		panic(fmt.Errorf("csitest: add volume: %w", err))
	}
	kept, _ := d.volumes.LoadOrStore(handle, v)
	return &volume.Spec{Driver: cfg.Name, Handle: handle, Attributes: maps.Clone(kept.(*vol).attributes)}
}

// newVolume makes an empty volume that the driver does not list yet.
func (d *Driver) newVolume(cfg *Config, handle string) (*vol, error) {
	v := &vol{
		handle: handle, data: d.DataDir(handle), attributes: cfg.Attributes,
		targets: map[string]*step{}, tried: map[string]bool{}, publishes: map[string]int{},
	}
	v.size.Store(defaultSize)
	v.nodeSize.Store(defaultSize)
	if v.attributes == nil {
		v.attributes = map[string]string{"csitest/volume": filepath.Base(v.data)}
	}
	if d.disk.absent() {
		return v, nil
	}
	return v, os.MkdirAll(v.data, 0o750)
}

// DataDir returns the directory where a volume's files really are.
func (d *Driver) DataDir(handle string) string {
	sum := sha256.Sum256([]byte(handle))
	return filepath.Join(d.dir, "volumes", hex.EncodeToString(sum[:16]))
}
