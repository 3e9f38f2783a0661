package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/bytelock"
	"github.com/volkit/volkit/internal/engine"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// DefaultSocket is where Docker finds the driver "volkit".
const DefaultSocket = engine.DefaultSocket

// Config is the input of [New]. Every field has a default.
type Config struct {
	// DefaultSize is that of a volume whose options give none, in bytes. The default is 10 GiB.
	DefaultSize int64
	// IdleLimit is how long a volume stays held while nothing is seen to use it. It must cover the start of a container. The default is 40 seconds.
	IdleLimit time.Duration
}

// Handler speaks the protocol. It checks no caller, so serve it only where none but root can reach it.
type Handler struct {
	cfg     Config
	node    *node.Node
	root    string
	log     *slog.Logger
	claim   *bytelock.Lock
	holders *holders
}

// New takes charge of the holders that an earlier handler left. Call it before node.Node.Serve, which
// would mount those of an earlier boot again. A node can have one handler at a time.
func New(ctx context.Context, n *node.Node, cfg Config) (*Handler, error) {
	if cfg.DefaultSize < 0 || cfg.IdleLimit < 0 {
		return nil, verdict.Invalidf("the default size and the idle limit cannot be negative")
	}
	cfg.DefaultSize = cmp.Or(cfg.DefaultSize, 10<<30)
	cfg.IdleLimit = cmp.Or(cfg.IdleLimit, 40*time.Second)
	host := n.Host()
	boot, err := host.Mounter.BootID()
	if err != nil {
		return nil, err
	}
	claim, err := engine.Claim(host.Dir)
	if errors.Is(err, bytelock.ErrLocked) {
		return nil, verdict.Refusef(volume.ErrConflict, "the node has a handler for Docker already: close that first")
	}
	if err != nil {
		return nil, err
	}
	h := &Handler{cfg: cfg, node: n, root: host.Dir, log: host.Log(), claim: claim}
	h.holders = &holders{node: n, root: h.root, boot: boot, log: h.log, idleLimit: cfg.IdleLimit, byVolume: map[string]*holder{}}
	h.holders.adopt(ctx)
	return h, nil
}

// Close ends the handler's charge. It releases nothing.
func (h *Handler) Close() error {
	h.claim.Unlock()
	return nil
}

// Run releases the volumes that have been idle for too long, until ctx ends.
func (h *Handler) Run(ctx context.Context) {
	const looksPerLimit = 8
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(h.cfg.IdleLimit / looksPerLimit):
			h.holders.releaseIdle(ctx)
		}
	}
}

// Listen makes a socket that only its owner can use, and notes its path for node.Client.Doctor.
func (h *Handler) Listen(ctx context.Context, path string) (net.Listener, error) {
	listener, err := socket.Listen(ctx, path)
	if err != nil {
		return nil, err
	}
	link := filepath.Join(h.root, engine.SocketLink)
	if noted, _ := os.Readlink(link); noted != path && link != path {
		_ = os.Remove(link)
		_ = os.Symlink(path, link) // a full disk must not keep the engines waiting
	}
	return listener, nil
}

// stopGrace is how long the calls in progress get to answer. An engine repeats one that is cut off without its body.
const stopGrace = 2 * time.Second

// Serve answers on a listener, and does what Run does, until ctx ends. It closes the listener.
func (h *Handler) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: h, ReadTimeout: time.Minute, MaxHeaderBytes: 16 << 10, IdleTimeout: -1, ErrorLog: slog.NewLogLogger(h.log.Handler(), slog.LevelInfo)}
	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() {
		h.Run(ctx)
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
		defer cancel()
		_, _ = server.Shutdown(grace), server.Close()
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// request has the fields of every call.
type request struct {
	Name string
	ID   string
	Opts map[string]string
}

// reply has the fields of every answer.
type reply struct {
	Implements   []string      `json:",omitempty"`
	Capabilities capabilities  `json:",omitzero"`
	Volume       *description  `json:",omitempty"`
	Volumes      []description `json:",omitzero"`
	Mountpoint   string        `json:",omitempty"`
	Err          string        `json:",omitempty"`
}

type capabilities struct{ Scope string }

const maxRequest = 1 << 20

// ServeHTTP answers one call of an engine.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := h.answer(w, r)
	w.Header().Set("Content-Type", "application/vnd.docker.plugins.v1.2+json")
	if err != nil {
		answer = reply{Err: err.Error()}
		w.WriteHeader(http.StatusInternalServerError) // Podman takes any other for success
	}
	_ = json.NewEncoder(w).Encode(answer) // the engine has gone
}

func (h *Handler) answer(w http.ResponseWriter, r *http.Request) (reply, error) {
	if r.Method != http.MethodPost {
		return reply{}, errors.New("the volume-plugin protocol has only POST")
	}
	switch r.URL.Path {
	case "/Plugin.Activate":
		return reply{Implements: []string{"VolumeDriver"}}, nil
	case "/VolumeDriver.Capabilities":
		return reply{Capabilities: capabilities{Scope: "local"}}, nil
	case "/VolumeDriver.List":
		return h.list(), nil
	}
	call, known := map[string]func(context.Context, request) (reply, error){
		"/VolumeDriver.Create": h.create, "/VolumeDriver.Remove": h.remove, "/VolumeDriver.Get": h.get,
		"/VolumeDriver.Path": h.path, "/VolumeDriver.Mount": h.mount, "/VolumeDriver.Unmount": h.unmount,
	}[r.URL.Path]
	if !known {
		return reply{}, fmt.Errorf("the volume-plugin protocol has no call %.100q", r.URL.Path)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err != nil {
		return reply{}, err
	}
	var req request
	if json.Unmarshal(body, &req) != nil || req.Name == "" {
		return reply{}, errors.New("the request names no volume, as when the engine repeats one that was cut off: try again")
	}
	return call(r.Context(), req)
}
