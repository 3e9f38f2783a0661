package logging_test

import (
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/volkit/volkit/internal/logging"
)

func withoutTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

func TestAZapLoggerKeepsItsLevelNameAndFields(t *testing.T) {
	core, seen := observer.New(zap.InfoLevel)
	log := logging.Slog(nil, zap.New(core).Named("agent").With(zap.String("node", "n1")))

	log.Debug("hidden")
	log.Info("done", slog.Duration("took", time.Second), logging.Error(nil))
	log.Error("failed", logging.Error(io.EOF))

	entries := seen.All()
	require.Len(t, entries, 2)
	assert.Equal(t, "agent", entries[0].LoggerName)
	assert.Contains(t, entries[0].Caller.File, "logging_test.go")
	assert.Equal(t, map[string]any{"node": "n1", "took": time.Second}, entries[0].ContextMap())
	assert.Equal(t, zap.ErrorLevel, entries[1].Level)
	assert.Equal(t, map[string]any{"node": "n1", "error": "EOF"}, entries[1].ContextMap())
	assert.Empty(t, entries[1].Stack)
}

func TestEachZapEntryReachesSlogOnceAtItsLevel(t *testing.T) {
	var out strings.Builder
	var level slog.LevelVar
	handler := slog.NewTextHandler(&out, &slog.HandlerOptions{Level: &level, ReplaceAttr: withoutTime})
	log := logging.Zap(nil, slog.New(handler).With("app", "agent"))

	assert.False(t, log.Core().Enabled(zap.DebugLevel))
	log.Debug("hidden")
	level.Set(slog.LevelDebug)
	log.Debug("a")
	log.Named("plugin").With(zap.Int("n", 1)).Info("b", zap.Duration("took", time.Second))
	log.Warn("c")
	log.Error("d")
	log.DPanic("e")

	assert.Equal(t, `level=DEBUG msg=a app=agent
level=INFO msg="plugin b {\"n\": 1, \"took\": \"1s\"}" app=agent
level=WARN msg=c app=agent
level=ERROR msg=d app=agent
level=ERROR msg=e app=agent
`, out.String())
}

func TestTheNativeLoggerComesFirstAndSilenceLast(t *testing.T) {
	zapLogger := zap.NewExample()
	assert.Same(t, zapLogger, logging.Zap(zapLogger, slog.Default()))
	assert.Same(t, slog.Default(), logging.Slog(slog.Default(), zapLogger))
	assert.False(t, logging.Zap(nil, nil).Core().Enabled(zap.ErrorLevel))
	assert.False(t, logging.Slog(nil, nil).Enabled(t.Context(), slog.LevelError))
}
