package csi_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/volume"
)

func TestRepliesSayWhatHappenedAndWhetherToRetry(t *testing.T) {
	meanings := map[codes.Code]struct {
		cause               error
		noEffect, permanent bool
	}{
		codes.InvalidArgument:    {volume.ErrInvalid, true, true},
		codes.OutOfRange:         {volume.ErrInvalid, true, true},
		codes.NotFound:           {volume.ErrNotFound, true, false},
		codes.AlreadyExists:      {volume.ErrConflict, true, true},
		codes.FailedPrecondition: {volume.ErrConflict, true, false},
		codes.Unimplemented:      {errors.ErrUnsupported, true, true},
		codes.PermissionDenied:   {fs.ErrPermission, true, true},
		codes.Unauthenticated:    {fs.ErrPermission, true, true},
		codes.ResourceExhausted:  {cause: volume.ErrExhausted},
		codes.Aborted:            {cause: volume.ErrPending},
		codes.Unavailable:        {cause: volume.ErrUnavailable},
		codes.DeadlineExceeded:   {cause: context.DeadlineExceeded},
		codes.Canceled:           {cause: context.Canceled},
	}
	r := newRig(t, csitest.Config{Attach: true, Stage: true})
	for _, rpc := range lifecycle {
		const lastCode = codes.Unauthenticated + 1 // one that gRPC has yet to define
		for code := codes.Canceled; code <= lastCode; code++ {
			r.FailBefore(rpc, status.Error(code, "the driver's words"))
			err, want := r.step(t.Context(), rpc), meanings[code]
			var e *volume.Error
			require.ErrorAs(t, err, &e)
			assert.Equal(t, rpc, e.Op)
			assert.Equal(t, "vol", e.Subject)
			assert.Equal(t, code, status.Code(err))
			assert.ErrorContains(t, err, "the driver's words")
			assert.Equal(t, want.noEffect || code == codes.ResourceExhausted && rpc == attach, e.NoEffect, "%v", err)
			assert.Equal(t, want.permanent, e.Permanent, "%v", err)
			assert.Equal(t, want.cause, errors.Unwrap(e.Err), "%v", err)
		}
		assert.Equal(t, int(lastCode), r.Count(rpc), "no call is repeated")
		r.must(t, rpc)
	}
	assert.Equal(t, 1, r.Count("GetPluginInfo"), "no reply costs the connection")
}

func TestOversizedReplyToAttachIsNotAFullNode(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true})
	r.FailAfter(attach, status.Error(codes.ResourceExhausted, "grpc: trying to send message larger than max (9 vs. 8)"))
	assert.True(t, volume.MayHaveHappened(r.step(t.Context(), attach)))
}

func TestFailedQuestionIsNotTakenForTheStepsAnswer(t *testing.T) {
	for _, question := range []string{"GetPluginInfo", "GetPluginCapabilities", "ControllerGetCapabilities", "NodeGetInfo", "NodeGetCapabilities"} {
		for code, cause := range map[codes.Code]error{
			codes.NotFound:         volume.ErrUnavailable,
			codes.Internal:         volume.ErrUnavailable,
			codes.Unavailable:      volume.ErrUnavailable,
			codes.Unimplemented:    volume.ErrInvalid,
			codes.PermissionDenied: fs.ErrPermission,
		} {
			t.Run(fmt.Sprint(question, code), func(t *testing.T) {
				r, rpc := newRig(t, csitest.Config{Attach: true, Stage: true}), detach
				if question == "NodeGetCapabilities" {
					rpc = unstage
				}
				r.FailBefore(question, status.Error(code, "no"))
				err := r.step(t.Context(), rpc)
				requireNoEffect(t, err, cause)
				assert.NotErrorIs(t, err, volume.ErrNotFound)
				assert.NotErrorIs(t, err, errors.ErrUnsupported)
				assert.Empty(t, r.Calls())
				if code != codes.Unimplemented {
					r.must(t, rpc)
				}
			})
		}
	}
}

func TestEndedContextSendsNothing(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Stage: true})
	require.NoError(t, r.plugin.Ping(t.Context()))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, rpc := range lifecycle {
		err := r.step(ctx, rpc)
		requireNoEffect(t, err, context.Canceled)
		assert.True(t, volume.Retryable(err))
	}
	assert.Empty(t, r.Calls())
}

func TestInterruptedCallMayHaveHappened(t *testing.T) {
	for name, interrupt := range map[string]func(*rig, context.CancelFunc){
		"caller gives up": func(_ *rig, cancel context.CancelFunc) { cancel() },
		"driver restarts": func(r *rig, _ context.CancelFunc) { assert.NoError(t, r.Restart()) },
		"plugin closes":   func(r *rig, _ context.CancelFunc) { assert.NoError(t, r.plugin.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, csitest.Config{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			gate, result := r.Hold(publish), make(chan error)
			go func() { result <- r.step(ctx, publish) }()
			<-gate.Arrived()
			interrupt(r, cancel)
			err := <-result
			assert.True(t, volume.MayHaveHappened(err), "%v", err)
			assert.True(t, volume.Retryable(err))
			assert.Equal(t, 1, r.Count(publish))
		})
	}
}

func TestEchoedValuesStayOutOfErrorsAndLogs(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Stage: true, Attributes: map[string]string{"url": "attribute-value"}})
	core, logs := observer.New(zap.DebugLevel)
	require.NoError(t, r.plugin.Init(volume.VolumeHost{Logger: zap.New(core)}))
	r.secret, r.spec.MountOptions = volume.Secret{"key": "s3cr"}, []string{"password=option-value"}
	const private = "s3cr|-value"

	for _, rpc := range lifecycle {
		echo := "attribute-value option-value"
		if rpc != unpublish && rpc != unstage {
			echo += " s3cr"
		}
		r.FailBefore(rpc, status.Error(codes.Internal, "cannot use "+echo))
		err := r.step(t.Context(), rpc)
		require.ErrorContains(t, err, "cannot use [redacted] [redacted]")
		for ; err != nil; err = errors.Unwrap(err) {
			assert.NotRegexp(t, private, fmt.Sprintf("%v %#v %v", err, err, status.Convert(err)))
		}
		entry := logs.All()[logs.Len()-1]
		assert.Equal(t, zap.DebugLevel, entry.Level)
		assert.Subset(t, entry.ContextMap(), map[string]any{"rpc": rpc, "handle": "vol", "code": "Internal"})
		r.must(t, rpc)
	}
	assert.NotRegexp(t, private, fmt.Sprint(logs.All()))
}

func TestEchoedPublishContextStaysOutOfErrors(t *testing.T) {
	r := newRig(t, csitest.Config{NodeOnly: true, Stage: true})
	r.attachment.PublishContext = map[string]string{"token": "context-value"}
	for _, rpc := range []string{stage, publish} {
		r.FailBefore(rpc, status.Error(codes.Internal, "cannot use context-value"))
		require.ErrorContains(t, r.step(t.Context(), rpc), "cannot use [redacted]")
		r.must(t, rpc)
	}
}
