package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

const (
	// progressInterval is how often a call that takes long looks at its copy.
	progressInterval = 250 * time.Millisecond
	// copyStall is the least time for which a copy may stand still before a call gives it up.
	// Freezing a source and flushing a copy move no bytes that could be counted.
	copyStall = 2 * time.Minute
)

// CopyOptions says how a client's calls treat the copy behind a snapshot, clone, restore or rollback,
// where the plugin is a volume.Copier, as volkit/image is. Either field may be nil.
type CopyOptions struct {
	// OnProgress is told a few times a second how far the copy has got, and the zero value while
	// none is running. It is called from another goroutine, never after the call has returned.
	OnProgress func(volume.Progress)
	// Overtime lets a call outlast its deadline. With no agent a copy runs within the call, and is lost when
	// that returns. If the deadline passes during one, Overtime is called once, and the call goes on
	// under the context that it returns for as long as the copy advances.
	Overtime func() context.Context
}

// WithCopyOptions returns a client that differs from c only in opts.
func (c *Client) WithCopyOptions(opts CopyOptions) *Client {
	changed := *c
	changed.copying = opts
	return &changed
}

// CopiesRequest names a volume or a snapshot that is being made. The zero value stands for all of them.
type CopiesRequest struct {
	Volume   string `json:"volume,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Of names a volume, and stands for its snapshots and its rollback.
	Of string `json:"of,omitempty"`
}

// Copies returns the volumes and snapshots whose copy is running in the root's agent, or in the
// client's own Node, each with its Progress. It does not take the root, and with neither it finds none.
func (c *Client) Copies(ctx context.Context, req CopiesRequest) ([]manager.Asset, error) {
	return copies.send(ctx, c, req)
}

var copies = define("copies", asks, func(c *call, _ context.Context, req CopiesRequest) ([]manager.Asset, error) {
	return c.n.copies(req), nil
})

func (n *Node) copies(req CopiesRequest) []manager.Asset {
	running := []manager.Asset{}
	if n.manager == nil {
		return running
	}
	look := func(kind manager.AssetKind, name string) {
		asset, err := n.manager.Asset(kind, name)
		if err == nil && asset.Progress != (volume.Progress{}) {
			running = append(running, asset)
		}
	}
	if req != (CopiesRequest{}) {
		look(manager.KindVolume, n.bareName(req.Volume))
		look(manager.KindSnapshot, req.Snapshot)
		return append(running, n.manager.CopiesOf(n.bareName(req.Of))...)
	}
	for _, asset := range n.manager.Status().Assets {
		if asset.State != manager.StateReady {
			look(asset.Kind, asset.Name)
		}
	}
	return running
}

// bareName returns the name of the created volume that a claim's "namespace/name" stands for, and any other name as it is.
func (n *Node) bareName(name string) string {
	bare, _ := (&call{n: n, m: n.manager}).createdName(name) // only files can make a name fail
	return bare
}

func totalProgress(assets []manager.Asset) volume.Progress {
	var sum volume.Progress
	for _, asset := range assets {
		sum.Done += asset.Progress.Done
		sum.Total += asset.Progress.Total
		sum.Advice = cmp.Or(sum.Advice, asset.Progress.Advice)
	}
	return sum
}

// copyRequest is a request that makes one volume or snapshot, whose copy a client can watch.
type copyRequest interface {
	copyTarget() CopiesRequest
}

// subjectOf names what a request makes, if it makes one thing.
func subjectOf[Req any](req Req) CopiesRequest {
	if copying, ok := any(req).(copyRequest); ok {
		return copying.copyTarget()
	}
	return CopiesRequest{}
}

// watchNode reports the subject's copy in a node that other calls share.
func (c *Client) watchNode(ctx context.Context, n *Node, subject CopiesRequest) (stop func()) {
	if subject == (CopiesRequest{}) {
		return func() {}
	}
	return c.watch(ctx, func(context.Context) []manager.Asset { return n.copies(subject) })
}

// watchAgent reports the subject's copy in the agent. An agent that cannot tell has none.
func (c *Client) watchAgent(ctx context.Context, subject CopiesRequest) (stop func()) {
	if subject == (CopiesRequest{}) {
		return func() {}
	}
	return c.watch(ctx, func(ctx context.Context) []manager.Asset {
		conn, err := c.dial(ctx)
		if err != nil {
			return nil
		}
		running, _ := exchange[CopiesRequest, []manager.Asset](ctx, conn, copies.name, inputs{}, subject)
		return running
	})
}

// watch passes on to OnProgress what look finds, until stop is called.
func (c *Client) watch(ctx context.Context, look func(context.Context) []manager.Asset) (stop func()) {
	if c.copying.OnProgress == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // the call may go into overtime
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(progressInterval):
			}
			running := look(ctx)
			if ctx.Err() == nil {
				c.copying.OnProgress(totalProgress(running))
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// alone runs a command on a node that is closed afterwards, which would end any copy.
// So when time runs out on a copy that is advancing, it repeats the command, which joins the copy.
func (op operation[Req, Res]) alone(ctx context.Context, c *Client, n *Node, in inputs, req Req) (Res, error) {
	subject := subjectOf(req)
	defer c.watch(ctx, func(context.Context) []manager.Asset { return n.copies(subject) })()
	res, err := op.on(ctx, n, in, req)
	if err == nil {
		return res, nil
	}

	stall := max(copyStall, n.cfg.StepTimeout)
	overtime := c.copying.Overtime
	var last volume.Progress
	var advanced time.Time
	for errors.Is(err, context.DeadlineExceeded) || errors.Is(err, volume.ErrPending) {
		progress := totalProgress(n.copies(subject))
		if progress != last { // also when the copy has just ended, and a repeat fetches its outcome
			last = progress
			advanced = time.Now()
		} else if progress == (volume.Progress{}) || time.Since(advanced) >= stall {
			break
		}
		if overtime != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			ctx = overtime()
			overtime = nil
		}
		if ctx.Err() != nil {
			break
		}
		_ = pause(ctx) // the last refusal may have come at once
		round, cancel := context.WithTimeout(ctx, stall)
		res, err = op.on(round, n, in, req)
		cancel()
	}
	return res, err
}

// leave closes a node that was made for one call, which has ended with err. If that cancels the subject's copy, the error says so.
func (n *Node) leave(subject CopiesRequest, err error) error {
	if err == nil {
		return n.Close()
	}
	running := n.copies(subject)
	// The built-in plugin's copies end while the manager still listens, so that it learns
	// that nothing is left of them. Once closing, it could only record them as in doubt.
	_ = n.images().Close() // closing the node does it again, and reports
	closeErr := n.Close()
	onRecord := func(a manager.Asset) bool {
		_, err := n.manager.Asset(a.Kind, a.Name)
		return err == nil
	}
	if subject != (CopiesRequest{}) && len(running) > 0 && closeErr == nil && !slices.ContainsFunc(running, onRecord) {
		return verdict.NoEffect(fmt.Errorf("%w; the copy was cancelled, and nothing is left of it", err))
	}
	return errors.Join(err, closeErr)
}
