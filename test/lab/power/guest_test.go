//go:build lab && linux

package power

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume/manifest"
)

// orders are what the host wants of one boot.
type orders struct {
	Seed      uint64
	Agent     bool
	Provision provision
	// CutIn is empty for the last boot, which only checks.
	CutIn operation
}

const workload = "app"

const snapshotClass = `# classes
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: image}, driver: volkit/image, deletionPolicy: Delete}
`

const storageClass = `---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: volkit/image,
 allowVolumeExpansion: true, parameters: {csi.storage.k8s.io/fstype: %s, %s}}
`

// classes has a class for each filesystem and provision.
func classes() []byte {
	text := []byte(snapshotClass)
	for fsType := range firstSize {
		for p, parameter := range map[provision]string{thin: "", pooled: "poolSize: 2Gi", reserved: `reserve: "true"`} {
			text = fmt.Appendf(text, storageClass, step{FSType: fsType, Provision: p}.class(), fsType, parameter)
		}
	}
	return text
}

// guest is the node during one boot.
type guest struct {
	model
	t       *testing.T
	root    string
	journal string
	agent   bool
	client  *node.Client
	// paths are those of the workload's volumes.
	paths map[string]string
}

// runBoot checks what the last cut has left, and then works up to the next.
func runBoot(t *testing.T, root, journal string, o orders) {
	g := &guest{t: t, root: root, journal: journal, agent: o.Agent, paths: map[string]string{}}
	g.provision = o.Provision
	g.items = map[string]*item{}
	entries, err := readJournal(journal)
	require.NoError(t, err)
	for _, e := range entries {
		g.apply(e)
	}
	cfg := node.Config{Files: []manifest.File{{Name: "classes.yaml", Data: classes()}}}
	cfg.Root = root
	g.client = node.NewClient(cfg)
	if o.Agent {
		g.startAgent(cfg)
	}
	g.check()
	if o.CutIn == "" {
		g.removeAll()
		return
	}

	random := rand.New(rand.NewPCG(o.Seed, 0))
	// A little past the end too, where an answer that came before its data would show.
	fraction := 1.1 * random.Float64()
	g.take(g.workUpTo(opWrite, random), 0)
	last := g.workUpTo(o.CutIn, random)
	g.take(last, 1+time.Duration(fraction*float64(g.estimate(last, o.Agent))))
	time.Sleep(time.Hour) // anything more might flush what the step has failed to
}

func (g *guest) startAgent(cfg node.Config) {
	n, err := node.Open(g.t.Context(), cfg)
	require.NoError(g.t, err)
	ctx, stop := context.WithCancel(context.Background())
	ready := make(chan struct{})
	done := make(chan error, 1)
	go func() {
		done <- n.Serve(ctx, node.AgentConfig{RepairTimeout: time.Hour, Ready: func(string) { close(ready) }})
	}()
	select {
	case <-ready:
	case err := <-done:
		require.NoError(g.t, err)
	}
	g.t.Cleanup(func() {
		stop()
		require.NoError(g.t, errors.Join(<-done, n.Close()))
	})
}

// workUpTo takes the steps that the operation needs, and returns its own.
func (g *guest) workUpTo(op operation, random *rand.Rand) step {
	for {
		s := g.next(op, random)
		if s.Op == op && s.Provision == g.provision {
			return s
		}
		g.take(s, 0)
	}
}

func (g *guest) take(s step, cutAfter time.Duration) {
	g.note(entry{Event: begun, Step: s, CutAfter: cutAfter})
	start := time.Now()
	require.NoError(g.t, g.perform(s), "%+v", s)
	g.note(entry{Event: acknowledged, Step: s, Took: time.Since(start)})
}

func (g *guest) note(e entry) {
	e.Agent = g.agent
	require.NoError(g.t, appendToJournal(g.journal, e))
	g.apply(e)
}

func (g *guest) perform(s step) (err error) {
	ctx := g.t.Context()
	switch s.Op {
	case opCreate:
		_, err = g.client.Create(ctx, node.CreateRequest{Volume: s.Name, Class: s.class(), Size: s.Size})
	case opAcquire:
		g.paths[s.Name], err = g.acquire(workload, s.Name)
	case opWrite:
		err = writeDurably(g.paths[s.Name], s.File)
	case opRelease:
		_, err = g.client.Release(ctx, node.ReleaseRequest{Workload: workload, Name: s.Name})
	case opExpand:
		_, err = g.client.Expand(ctx, node.ExpandRequest{Volume: s.Name, Size: s.Size})
	case opSnapshot:
		_, err = g.client.CreateSnapshot(ctx, node.SnapshotRequest{Volume: s.From, Snapshot: s.Name})
	case opClone:
		_, err = g.client.Create(ctx, node.CreateRequest{Volume: s.Name, FromVolume: s.From})
	case opRestore:
		_, err = g.client.Create(ctx, node.CreateRequest{Volume: s.Name, FromSnapshot: s.From})
	case opDelete:
		_, err = g.client.Delete(ctx, node.DeleteRequest{Name: s.Name})
	case opDeleteSnapshot:
		_, err = g.client.DeleteSnapshot(ctx, node.DeleteRequest{Name: s.Name})
	default:
		err = fmt.Errorf("unknown operation %q", s.Op)
	}
	return err
}

func (g *guest) acquire(workload, name string) (path string, err error) {
	mnt, err := g.client.Acquire(g.t.Context(), node.AcquireRequest{Workload: workload, Volume: name})
	return mnt.Path, err
}

// content follows from a file's name.
func content(name string) []byte {
	data := make([]byte, 128<<10)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(name))).Read(data) // it never fails
	return data
}

func writeDurably(dir, name string) error {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, content(name), 0o600); err != nil {
		return err
	}
	return errors.Join(fsync(path), fsync(dir))
}

func fsync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
