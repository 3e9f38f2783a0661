package csi

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Services are those that one socket serves. A process of a split driver may serve more than it is meant for.
type Services struct {
	Node, Controller bool
}

// Services asks what is served at the plugin's own endpoint, whatever [WithController] says.
func (p *Plugin) Services(ctx context.Context) (Services, error) {
	var served Services
	err := p.node.do(ctx, func(s *session) error {
		_, err := s.nodeCaps(ctx)
		if err != nil && status.Code(err) != codes.Unimplemented {
			return err
		}
		served.Node = err == nil
		caps, err := s.controllerCaps(ctx)
		if err != nil && !errors.Is(err, errElsewhere) {
			return err
		}
		served.Controller = caps != nil
		return nil
	})
	return served, failed("GetPluginCapabilities", nil, err)
}
