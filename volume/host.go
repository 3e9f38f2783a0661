package volume

import (
	"log/slog"
	"os"

	"go.uber.org/zap"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/mount"
)

// VolumeHost is what a plugin gets from the program that embeds it.
type VolumeHost struct {
	// NodeName defaults to the host name.
	NodeName string
	// Mounter defaults to the kernel's. A plugin that uses it for every mount can be tested on the fake.
	Mounter mount.Mounter
	// Logger is for a plugin that logs with zap. It defaults to one that writes to Slog, or to silence.
	Logger *zap.Logger
	// Slog may be nil, also after WithDefaults: a plugin that logs with slog calls Log.
	Slog *slog.Logger
	// Dir is the plugin's own directory, which it creates when it first needs it. A registry
	// gives each plugin a subdirectory of the Dir that it was given. There is no default:
	// a plugin that needs a directory fails Init without one.
	Dir string
}

// WithDefaults returns h with its zero fields filled in. A plugin calls it first thing in Init.
func (h VolumeHost) WithDefaults() VolumeHost {
	if h.NodeName == "" {
		h.NodeName = "localhost"
		if name, err := os.Hostname(); err == nil {
			h.NodeName = name
		}
	}
	if h.Mounter == nil {
		h.Mounter = mount.New(mount.Config{})
	}
	h.Logger = logging.Zap(h.Logger, h.Slog)
	return h
}

// Log returns Slog if it is set, else a logger that writes to Logger, else a silent one.
func (h VolumeHost) Log() *slog.Logger {
	return logging.Slog(h.Slog, h.Logger)
}
