package node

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
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/metrics"
	"github.com/volkit/volkit/volume"
)

// AgentConfig is the input of [Node.Serve]. Every field has a default.
type AgentConfig struct {
	// SocketDir is watched for the sockets of drivers, which are then remembered. The default is "sockets" under the root.
	SocketDir string
	// Interval is how often every volume is checked. The default is a minute.
	Interval time.Duration
	// StallTimeout is how long a client may take to send its request, or leave its answer unread, before
	// its connection is closed. It does not bound a command or an event stream. The default is 10 seconds.
	StallTimeout time.Duration
	// Metrics, if set, also serves /metrics, and nothing else. Serve closes it.
	Metrics net.Listener
	// Ready, if set, is called once the agent has tried to put every holder's volume in place, with the drivers
	// that it remembers and those in SocketDir, or once RepairTimeout has passed. Commands are served before that.
	Ready func(socket string)
	// RepairTimeout is how long Ready waits for that repair, which then goes on. The default is 30 seconds.
	RepairTimeout time.Duration
	// Routes, if set, adds routes to the control socket. Their requests and answers may take any time.
	Routes Router
}

// stopGrace is how long calls that have been cancelled get to answer.
const stopGrace = 2 * time.Second

// Serve makes n the root's agent until ctx ends: it runs the manager's background loop, watches for
// drivers and for changes to Config.Paths, and serves clients on "agent.sock" under the root, which only its owner can use.
func (n *Node) Serve(ctx context.Context, cfg AgentConfig) error {
	if cfg.Metrics != nil {
		defer func() { _ = cfg.Metrics.Close() }()
	}
	path := filepath.Join(n.cfg.Root, socketFile)
	control, err := socket.Listen(ctx, path)
	if err != nil {
		return err
	}
	parent := ctx
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var parts sync.WaitGroup
	stall := cmp.Or(cfg.StallTimeout, defaultStallTimeout)
	serve := func(l net.Listener, mux *http.ServeMux) {
		// The server lifts ReadTimeout once a request has been read to its end.
		server := &http.Server{
			Handler: mux, ReadTimeout: stall, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10, ConnContext: withConn,
			BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: slog.NewLogLogger(n.log().Handler(), slog.LevelInfo),
		}
		parts.Go(func() { stop(server.Serve(stallListener{l, stall})) })
		parts.Go(func() {
			<-ctx.Done()
			grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
			defer cancel()
			_, _ = server.Shutdown(grace), server.Close()
		})
	}
	gauges := prometheus.NewRegistry()
	gauges.MustRegister(metrics.New(n.manager), diskCollector{n.images()}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	withMetrics := func(mux *http.ServeMux) *http.ServeMux {
		mux.Handle("GET /metrics", promhttp.HandlerFor(gauges, promhttp.HandlerOpts{}))
		return mux
	}
	serve(control, withMetrics(withRouter(n.routes(), cfg.Routes)))
	if cfg.Metrics != nil {
		serve(cfg.Metrics, withMetrics(http.NewServeMux()))
	}
	parts.Go(func() {
		if err := (&call{n: n, m: n.manager}).sweepIfIdle(ctx); err != nil && ctx.Err() == nil {
			n.log().Warn("cannot clean up after a verify", logging.Error(err))
		}
	})
	socketDir := cmp.Or(cfg.SocketDir, filepath.Join(n.cfg.Root, "sockets"))
	driversKnown := make(chan struct{})
	parts.Go(func() { stop(n.found.watch(ctx, socketDir, func() { close(driversKnown) })) })
	parts.Go(func() { stop(n.followDrivers(ctx)) })
	if len(n.cfg.Paths) > 0 {
		parts.Go(func() { stop(n.followFiles(ctx)) })
	}
	repairTimeout := cmp.Or(cfg.RepairTimeout, defaultRepairTimeout)
	repaired := make(chan struct{})
	parts.Go(func() {
		defer close(repaired)
		n.firstRepair(ctx, driversKnown, min(maxDriverWait, repairTimeout/2))
	})
	if !waitFor(ctx, repaired, repairTimeout) && ctx.Err() == nil {
		n.log().Warn("starting before every volume is in place; the repair goes on", slog.Duration("waited", repairTimeout))
	}
	parts.Go(func() { n.manager.Run(ctx, cfg.Interval) })
	n.startUpkeep(ctx, &parts, cfg.Interval)
	if cfg.Ready != nil && ctx.Err() == nil {
		cfg.Ready(path)
	}
	parts.Wait()
	if parent.Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

func (n *Node) routes() *http.ServeMux {
	mux := http.NewServeMux()
	for _, op := range operations {
		op.route(n, mux)
	}
	mux.HandleFunc(routePrefix+"events", n.stream)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		answer(w, struct{}{}, volume.Refuse(fmt.Errorf("route %.100q %w: this agent serves POST %sCOMMAND", r.Method+" "+r.URL.Path, volume.ErrNotFound, routePrefix)))
	})
	return mux
}

func (op operation[Req, Res]) route(n *Node, mux *http.ServeMux) {
	handle := func(w http.ResponseWriter, r *http.Request) {
		res, err := op.handle(n, w, r)
		answer(w, res, err)
	}
	mux.HandleFunc("POST "+routePrefix+op.name, handle)
	if op.need != owns {
		mux.HandleFunc("GET "+routePrefix+op.name, handle)
	}
}

var errTooLarge = verdict.Invalidf("the limit for a request is %d bytes", maxRequest)

func (op operation[Req, Res]) handle(n *Node, w http.ResponseWriter, r *http.Request) (res Res, _ error) {
	if r.ContentLength > maxRequest {
		return res, errTooLarge
	}
	if r.URL.RawQuery != "" {
		return res, verdict.Invalidf("arguments go in a JSON body, not in the URL")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return res, errTooLarge
	} else if err != nil {
		return res, volume.Postpone(err)
	}
	e, req, err := decode[Req](body)
	if err != nil {
		return res, err
	}
	ctx := r.Context()
	if e.Timeout != "" {
		timeout, err := time.ParseDuration(e.Timeout)
		if err != nil || timeout <= 0 {
			return res, verdict.Invalidf(`the timeout must be a duration such as "30s"`)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return op.on(ctx, n, e.inputs, req)
}

func answer[Res any](w http.ResponseWriter, res Res, err error) {
	w.Header().Set("Content-Type", "application/json")
	if err == nil {
		_ = json.NewEncoder(w).Encode(res) // the client has gone
		return
	}
	described, code := describe(err)
	if errors.Is(err, errTooLarge) {
		code = http.StatusRequestEntityTooLarge
	}
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(failure[Res]{described, res})
}

// stream sends one event a line. It listens before it answers, so a client that has the headers misses nothing.
func (n *Node) stream(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		answer(w, struct{}{}, volume.Postpone(err))
		return
	}
	allowStalls(r.Context()) // a slow reader loses the oldest events, not its stream
	events, out := n.manager.Events(r.Context()), http.NewResponseController(w)
	w.Header().Set("Content-Type", "application/x-ndjson")
	err := out.Flush()
	for e := range events {
		if err != nil {
			return
		}
		err = errors.Join(json.NewEncoder(w).Encode(e), out.Flush())
	}
}
