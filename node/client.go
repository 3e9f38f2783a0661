package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// Client works on a root, with or without an agent. It is safe for concurrent use, and holds nothing between calls.
// While another process has the root and serves no socket, a call waits until its context ends.
//
// Errors keep their text, their verdicts (volume.Retryable, volume.MayHaveHappened) and
// the sentinels of packages volume, manager, registry and capability, also through an agent.
type Client struct {
	cfg  Config
	node *Node

	copying CopyOptions
}

// NewClient returns a client of cfg.Root. It does no I/O.
func NewClient(cfg Config) *Client { return &Client{cfg: cfg} }

// send runs the operation wherever the root is: in the client's Node, in an agent, or in a node opened for the call.
func (op operation[Req, Res]) send(ctx context.Context, c *Client, req Req) (res Res, err error) {
	if c.node != nil {
		defer c.watchNode(ctx, c.node, subjectOf(req))()
		return op.on(ctx, c.node, inputs{}, req)
	}
	// Without an agent it refuses what the wire would. The files can be large, and any bytes can be sent.
	if _, err := encode(ctx, inputs{Drivers: c.cfg.Drivers}, req); err != nil {
		return res, err
	}
	in := inputs{Drivers: c.cfg.Drivers, Files: c.cfg.Files}
	bare := c.cfg
	bare.Drivers = nil
	bare.Files = nil
	bare.Paths = nil
	for {
		conn, err := c.dial(ctx)
		if err == nil {
			defer c.watchAgent(ctx, subjectOf(req))()
			return exchange[Req, Res](ctx, conn, op.name, in, req)
		}
		if !errors.Is(err, ErrNoAgent) && (op.need.waitsForRoot() || !errors.Is(err, fs.ErrPermission)) {
			return res, err
		}
		n, err := enter(ctx, bare, op.need)
		if err == nil {
			res, err = op.alone(ctx, c, n, in, req)
			return res, n.leave(subjectOf(req), err)
		} else if !errors.Is(err, manager.ErrLocked) {
			return res, err
		}
		// Either the owner lets go, or it is an agent that is about to listen.
		if err := pause(ctx); err != nil {
			return res, err
		}
	}
}

// pause comes between two tries for a root that is taken.
func pause(ctx context.Context) error {
	select {
	case <-time.After(5*time.Millisecond + rand.N(30*time.Millisecond)):
		return nil
	case <-ctx.Done():
		return volume.Postpone(fmt.Errorf("%w, which serves no socket: stop it, or wait longer: %w", manager.ErrLocked, ctx.Err()))
	}
}

// enter makes a node for one call.
func enter(ctx context.Context, cfg Config, need need) (*Node, error) {
	n, err := wire(ctx, cfg)
	if err != nil {
		return nil, err
	}
	n.forOneCall = true
	switch {
	case need.waitsForRoot():
		err = n.own()
	case need == peeks && used(n.cfg.Root):
		n.cfg.Rebuild = false
		n.unowned = n.own()
		if n.manager == nil {
			_ = n.drivers.load() // one fault is enough to report
		}
	default:
		err = n.drivers.load()
		if need == peeks || errors.Is(err, fs.ErrPermission) {
			err = nil // anyone may ask about the drivers that they name
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run as root, or choose another root directory", err)
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// ErrNoAgent means that no agent serves the root.
var ErrNoAgent = errors.New("no agent is running")

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	root, err := rootOf(c.cfg)
	if err != nil {
		return nil, err
	}
	conn, err := socket.Dial(ctx, filepath.Join(root, socketFile))
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, volume.Refuse(fmt.Errorf("%w; run as the owner of %s", err, root))
	}
	return nil, volume.Postpone(fmt.Errorf("%w on %s", ErrNoAgent, root))
}

// lateAnswer is how long past its deadline a client listens, as the agent then says what it was waiting for.
const lateAnswer = 2 * time.Second

// exchange sends one request to an agent, reads the answer, and closes conn.
func exchange[Req, Res any](ctx context.Context, conn net.Conn, name string, in inputs, req Req) (res Res, _ error) {
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			_ = conn.SetDeadline(time.Now().Add(lateAnswer))
		} else {
			_ = conn.Close()
		}
	})()
	defer func() { _ = conn.Close() }()
	body, err := encode(ctx, in, req)
	if err != nil {
		return res, err
	}
	var data []byte
	reply, err := post(conn, name, body)
	if err == nil {
		data, err = io.ReadAll(reply.Body)
		_ = reply.Body.Close()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return res, fmt.Errorf("%s: %w", name, ctx.Err())
	case err != nil:
		return res, fmt.Errorf("%s: %w: the agent went away before it answered; repeat the command: %w", name, volume.ErrUnavailable, err)
	case reply.StatusCode == http.StatusOK:
		err = json.Unmarshal(data, &res)
		return res, err
	}
	var failed failure[Res]
	if json.Unmarshal(data, &failed) != nil || failed.Error.Message == "" {
		return res, fmt.Errorf("%s: the agent answered %s: %.200s", name, reply.Status, bytes.TrimSpace(data))
	}
	return failed.Result, failed.Error.restore()
}

// Events returns the agent's events from now on, or ErrNoAgent. The
// channel is closed when ctx ends or the agent stops. See manager.Manager.Events.
func (c *Client) Events(ctx context.Context) (<-chan manager.Event, error) {
	if c.node != nil {
		return c.node.manager.Events(ctx), nil
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	hangUp := func() { _, _ = stop(), conn.Close() }
	reply, err := post(conn, "events", nil) //nolint:bodyclose // closing the connection is what ends a stream
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("events: the agent answered %s", reply.Status)
	}
	if err != nil {
		hangUp()
		return nil, err
	}
	events := make(chan manager.Event)
	go func() {
		defer close(events)
		defer hangUp()
		for lines := json.NewDecoder(reply.Body); ; {
			var e manager.Event
			if lines.Decode(&e) != nil {
				return
			}
			select {
			case events <- e:
			case <-ctx.Done():
				return
			}
		}
	}()
	return events, nil
}

// used reports whether a manager has ever had the root, or whether there is no telling.
func used(root string) bool {
	return slices.ContainsFunc([]string{"state.db", "volumes"}, func(name string) bool { return !missing(filepath.Join(root, name)) })
}
