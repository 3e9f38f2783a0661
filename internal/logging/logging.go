// Package logging lets a program bring a slog or a zap logger.
//
// volkit writes its own log with slog, and zap's bridge carries it to a zap logger. A plugin may write with either,
// and slog's bridge carries what it writes with zap to a slog logger.
package logging

import (
	"context"
	"log/slog"
	"math"

	"go.uber.org/zap"
	"go.uber.org/zap/exp/zapslog"
	"go.uber.org/zap/zapcore"
)

// Slog returns native if it is set, else a logger that writes to other, else a silent one.
func Slog(native *slog.Logger, other *zap.Logger) *slog.Logger {
	switch {
	case native != nil:
		return native
	case other == nil:
		return slog.New(slog.DiscardHandler)
	}
	// An entry that needs a stack brings its own.
	noStacks := zapslog.AddStacktraceAt(math.MaxInt)
	return slog.New(zapslog.NewHandler(other.Core(), zapslog.WithName(other.Name()), zapslog.WithCaller(true), noStacks))
}

// Zap returns native if it is set, else a logger that writes to other, else a silent one.
// slog's bridge takes text, so an entry's name and fields reach other within the message.
func Zap(native *zap.Logger, other *slog.Logger) *zap.Logger {
	switch {
	case native != nil:
		return native
	case other == nil:
		return zap.NewNop()
	}
	return zap.New(zapcore.NewTee(
		bridge(other, slog.LevelDebug, zap.DebugLevel, zap.DebugLevel),
		bridge(other, slog.LevelInfo, zap.InfoLevel, zap.InfoLevel),
		bridge(other, slog.LevelWarn, zap.WarnLevel, zap.WarnLevel),
		bridge(other, slog.LevelError, zap.ErrorLevel, zap.FatalLevel),
	))
}

// bridge writes the entries from zap's level lowest to highest at one level of slog.
func bridge(to *slog.Logger, level slog.Level, lowest, highest zapcore.Level) zapcore.Core {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		NameKey:          "logger",
		MessageKey:       "msg",
		ConsoleSeparator: " ",
		EncodeDuration:   zapcore.StringDurationEncoder,
		EncodeTime:       zapcore.RFC3339NanoTimeEncoder,
	})
	enabled := zap.LevelEnablerFunc(func(l zapcore.Level) bool {
		return lowest <= l && l <= highest && to.Enabled(context.Background(), level)
	})
	return zapcore.NewCore(encoder, zapcore.AddSync(slog.NewLogLogger(to.Handler(), level).Writer()), enabled)
}

// Error is the attribute "error", or an empty one, which handlers leave out, if err is nil.
func Error(err error) slog.Attr {
	if err == nil {
		return slog.Attr{}
	}
	return slog.Any("error", err)
}
