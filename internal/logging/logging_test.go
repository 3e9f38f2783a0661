package logging_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"

	"github.com/volkit/volkit/internal/logging"
)

func withoutTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

func TestEachEntryReachesSlogOnceAtItsLevel(t *testing.T) {
	var out strings.Builder
	var level slog.LevelVar
	handler := slog.NewTextHandler(&out, &slog.HandlerOptions{Level: &level, ReplaceAttr: withoutTime})
	log := logging.Choose(nil, slog.New(handler).With("app", "agent"))

	assert.False(t, log.Core().Enabled(zap.DebugLevel))
	log.Debug("hidden")
	level.Set(slog.LevelDebug)
	log.Debug("a")
	log.Named("plugin").With(zap.Int("n", 1)).Info("b", zap.Duration("took", time.Second))
	log.Warn("c")
	log.Error("d")
	log.DPanic("e")

	assert.Equal(t, `level=DEBUG msg=a app=agent
level=INFO msg=b app=agent n=1 logger=plugin took=1s
level=WARN msg=c app=agent
level=ERROR msg=d app=agent
level=ERROR msg=e app=agent
`, out.String())
}

func TestZapComesFirstAndSilenceLast(t *testing.T) {
	given := zap.NewExample()
	assert.Same(t, given, logging.Choose(given, slog.Default()))
	assert.False(t, logging.Choose(nil, nil).Core().Enabled(zap.ErrorLevel))
}
