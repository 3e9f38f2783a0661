// Package upkeep gives plugins their rounds of volume.Maintainer, for the programs that stay running.
package upkeep

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/volume"
)

// Round calls Maintain on a plugin that has it. Nobody waits for the result, so a failure is logged.
func Round(ctx context.Context, log *slog.Logger, plugin volume.VolumePlugin) {
	maintainer, ok := plugin.(volume.Maintainer)
	if !ok {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			log.Error("plugin panicked", slog.String("driver", plugin.GetPluginName()), slog.String("stack", string(debug.Stack())))
		}
	}()
	if err := maintainer.Maintain(ctx); err != nil && ctx.Err() == nil {
		log.Warn("a plugin's upkeep failed", slog.String("driver", plugin.GetPluginName()), logging.Error(err))
	}
}

// Every does a round at once, and then after each interval, until ctx ends. An interval of zero or less is a minute.
func Every(ctx context.Context, interval time.Duration, log *slog.Logger, plugin volume.VolumePlugin) {
	if interval <= 0 {
		interval = time.Minute
	}
	if _, needed := plugin.(volume.Maintainer); !needed {
		return
	}
	for {
		Round(ctx, log, plugin)
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}
