package plugincall_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/volume"
)

func newCaller(ctx context.Context) *plugincall.Caller {
	return &plugincall.Caller{
		Context: ctx, Timeout: time.Minute, ScrubTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		Secrets: volume.StaticSecrets{{Name: "now"}: {"key": "hunter2"}, {Name: "earlier"}: {"key": "swordfish"}},
		Around:  func(_ string, call func() error) error { return call() },
		Done:    func(string, time.Duration, error) {},
	}
}

func TestAnErrorIsScrubbedAndKeepsItsVerdicts(t *testing.T) {
	c := newCaller(t.Context())
	c.Sensitive = func() plugincall.Sensitive {
		return plugincall.Sensitive{Spec: &volume.Spec{MountOptions: []string{"password=letmein99"}}, Secrets: []volume.SecretRef{{Name: "earlier"}}}
	}
	var told error
	c.Done = func(_ string, _ time.Duration, err error) { told = err }
	err := c.Step("stage", volume.SecretRef{Name: "now"}, func(_ context.Context, secret volume.Secret) error {
		return volume.Postpone(fmt.Errorf("%w: %s swordfish letmein99", volume.ErrConflict, secret["key"]))
	})
	assert.EqualError(t, err, "stage: conflict: [redacted] [redacted] [redacted]")
	assert.ErrorIs(t, err, volume.ErrConflict)
	assert.False(t, volume.MayHaveHappened(err))
	assert.Equal(t, err, told)
}

func TestAPanicMayHaveHappenedAndACallNeverMadeHasNot(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	c := newCaller(ctx)
	explode := func(context.Context, volume.Secret) error { panic("boom") }
	err := c.Step("stage", volume.SecretRef{}, explode)
	assert.ErrorContains(t, err, "boom")
	assert.True(t, volume.MayHaveHappened(err))

	err = c.Step("stage", volume.SecretRef{Name: "missing"}, explode)
	assert.ErrorIs(t, err, volume.ErrNotFound)
	assert.False(t, volume.MayHaveHappened(err))

	closed := errors.New("closed")
	cancel(closed)
	err = c.Step("stage", volume.SecretRef{}, explode)
	assert.ErrorIs(t, err, closed)
	assert.False(t, volume.MayHaveHappened(err))
}

func TestAStepThatOverrunsIsWaitedForAndAQuestionIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t.Context())
		var trace []string
		c.Overrun = func() func() {
			trace = append(trace, "overrun")
			return func() { trace = append(trace, "resume") }
		}
		assert.NoError(t, c.Run(func(context.Context) error { time.Sleep(time.Hour); return nil }))
		assert.Equal(t, []string{"overrun", "resume"}, trace)

		start := time.Now()
		_, err := plugincall.Ask(t.Context(), c.Logger, time.Second, func(context.Context) (int, error) { time.Sleep(time.Hour); return 1, nil })
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		time.Sleep(time.Hour)
	})
}
