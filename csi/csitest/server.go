package csitest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const (
	nodeSocket       = "csi.sock"
	controllerSocket = "controller.sock"
	maxSocketPath    = 103 // macOS's limit, the lowest
)

// Endpoint returns the unix:// address of the Node service, and of Controller too unless Split is set.
func (d *Driver) Endpoint() string { return d.endpoint(nodeSocket) }

// ControllerEndpoint returns the address of the Controller service: Endpoint, unless Split is set.
func (d *Driver) ControllerEndpoint() string {
	if d.cfg.Load().Split {
		return d.endpoint(controllerSocket)
	}
	return d.Endpoint()
}

func (d *Driver) endpoint(socket string) string {
	path := filepath.Join(d.dir, socket)
	if filepath.VolumeName(path) != "" {
		return "unix:" + filepath.ToSlash(path) // after two slashes, a drive would read as a host
	}
	return "unix://" + path
}

// Stop drops every connection and removes the sockets. Volumes, mounts, scripts and held calls stay.
func (d *Driver) Stop() {
	d.serving.Lock()
	defer d.serving.Unlock()
	d.stop()
}

// Restart serves again on the same sockets, with the state kept. It stops a running driver first.
func (d *Driver) Restart() error { return d.RestartWith(func(*Config) {}) }

// RestartWith is Restart with a changed Config, as after an upgrade. Changes to Dir, Mounter and NoMounts have no effect.
func (d *Driver) RestartWith(change func(*Config)) error {
	d.serving.Lock()
	defer d.serving.Unlock()
	if d.life.Err() != nil {
		return errors.New("csitest: the driver is closed: use Stop for an outage")
	}
	cfg := d.cfg.Load().clone() // calls in progress read the old one
	change(&cfg)
	if err := cfg.complete(); err != nil {
		return err
	}
	d.stop()
	d.cfg.Store(&cfg)
	err := d.listen(&cfg, nodeSocket)
	if err == nil && cfg.Split {
		err = d.listen(&cfg, controllerSocket)
	}
	if err != nil {
		d.stop()
		return fmt.Errorf("csitest: %w", err)
	}
	return nil
}

func (d *Driver) stop() {
	for _, stop := range d.stops {
		stop()
	}
	d.stops = nil
}

// listen serves every service, so that a call to the wrong socket is seen, and refused, like any other.
func (d *Driver) listen(cfg *Config, socket string) error {
	path := filepath.Join(d.dir, socket)
	if len(path) > maxSocketPath {
		return fmt.Errorf("the socket's path %q is over %d bytes: choose a shorter Dir, or none", path, maxSocketPath)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
		if conn, err := net.Dial("unix", path); err == nil {
			return errors.Join(fmt.Errorf("another driver serves %q: give each its own Dir", path), conn.Close())
		}
		_ = os.Remove(path) // left by a killed process; Listen reports a failure
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(
		func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			f := &flight{Call: newCall(info.FullMethod, req.(proto.Message)), cfg: cfg, socket: socket, caller: ctx}
			return d.serve(f, handler)
		}))
	csi.RegisterIdentityServer(server, identity{cfg: cfg})
	csi.RegisterControllerServer(server, controller{cfg: cfg, d: d})
	csi.RegisterGroupControllerServer(server, controller{cfg: cfg, d: d})
	csi.RegisterNodeServer(server, node{cfg: cfg, d: d})
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(listener) // closes the listener, also when Stop came first
	}()
	d.stops = append(d.stops, func() { server.Stop(); <-served })
	return nil
}
