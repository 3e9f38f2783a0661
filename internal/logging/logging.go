// Package logging turns the loggers that a config may hold into the one that volkit and its plugins write to.
package logging

import (
	"context"
	"log/slog"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Choose returns logger if it is set, else one that writes to fallback, else a silent one.
func Choose(logger *zap.Logger, fallback *slog.Logger) *zap.Logger {
	switch {
	case logger != nil:
		return logger
	case fallback != nil:
		return zap.New(newCore(fallback.Handler()))
	}
	return zap.NewNop()
}

// newCore writes to handler through [slog.NewLogLogger]. That takes lines of one level,
// so each level has a core, and an entry's name and fields are part of its message.
func newCore(handler slog.Handler) zapcore.Core {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		NameKey:          "logger",
		MessageKey:       "msg",
		ConsoleSeparator: " ",
		EncodeDuration:   zapcore.StringDurationEncoder,
		EncodeTime:       zapcore.RFC3339NanoTimeEncoder,
	})
	var cores []zapcore.Core
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		enabled := zap.LevelEnablerFunc(func(l zapcore.Level) bool {
			return slogLevel(l) == level && handler.Enabled(context.Background(), level)
		})
		lines := slog.NewLogLogger(handler, level).Writer()
		cores = append(cores, zapcore.NewCore(encoder, zapcore.AddSync(lines), enabled))
	}
	return zapcore.NewTee(cores...)
}

func slogLevel(level zapcore.Level) slog.Level {
	switch {
	case level <= zapcore.DebugLevel:
		return slog.LevelDebug
	case level == zapcore.InfoLevel:
		return slog.LevelInfo
	case level == zapcore.WarnLevel:
		return slog.LevelWarn
	}
	return slog.LevelError
}
