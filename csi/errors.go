package csi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/volume"
)

// failure is why a step failed. It never holds a driver's own error, only scrubbed text.
type failure struct {
	code      codes.Code
	text      string
	cause     error
	noEffect  bool
	permanent bool
}

func (f *failure) Error() string              { return f.text }
func (f *failure) Unwrap() error              { return f.cause }
func (f *failure) GRPCStatus() *status.Status { return status.New(f.code, f.text) }

// failed gives err, if any, the form in which it leaves the package.
func failed(rpc string, spec *volume.Spec, err error) error {
	return failedOn(rpc, handleOf(spec), err)
}

// failedOn is failed for what has a name or an id in place of a handle.
func failedOn(rpc, name string, err error) error {
	if err == nil {
		return nil
	}
	if len(name) > volume.MaxHandleSize {
		name = ""
	}
	e := &volume.Error{Op: rpc, Subject: name, Err: err}
	if f, ok := errors.AsType[*failure](err); ok {
		e.NoEffect, e.Permanent = f.noEffect, f.permanent
	}
	return e
}

func handleOf(spec *volume.Spec) string {
	if spec == nil || len(spec.Handle) > volume.MaxHandleSize {
		return ""
	}
	return spec.Handle
}

// invalid is a request that is not sent.
func invalid(format string, args ...any) error {
	return refused(fmt.Errorf("%w: %s", volume.ErrInvalid, fmt.Sprintf(format, args...)))
}

func refused(cause error) error {
	return &failure{code: codes.InvalidArgument, text: cause.Error(), cause: cause, noEffect: true, permanent: true}
}

// unsupported is a request that is not sent, for want of a capability.
func unsupported(missing string) error {
	cause := fmt.Errorf("%w: the driver does not advertise %s", errors.ErrUnsupported, missing)
	return &failure{code: codes.Unimplemented, text: cause.Error(), cause: cause, noEffect: true, permanent: true}
}

// badReply is a call that the driver took, and answered in a way that CSI forbids.
func badReply(text string) error {
	return &failure{code: codes.Internal, text: "the driver's reply is faulty: " + text}
}

// ended is a request whose context ended before it was sent.
func ended(cause error) error {
	return &failure{code: status.FromContextError(cause).Code(), text: cause.Error(), cause: cause, noEffect: true}
}

// unavailable is a request that found no driver to be sent to.
func (l *link) unavailable(cause error) error {
	cause = fmt.Errorf("%w at %q: %w", volume.ErrUnavailable, l.endpoint, cause)
	return &failure{code: codes.Unavailable, text: cause.Error(), cause: cause, noEffect: true}
}

// replies says what each code means. CSI promises of none that the call had no effect: these
// are the ones with which drivers turn a request away. Any other may have happened.
var replies = map[codes.Code]failure{
	codes.InvalidArgument:    {cause: volume.ErrInvalid, noEffect: true, permanent: true},
	codes.OutOfRange:         {cause: volume.ErrInvalid, noEffect: true, permanent: true},
	codes.AlreadyExists:      {cause: volume.ErrConflict, noEffect: true, permanent: true},
	codes.Unimplemented:      {cause: errors.ErrUnsupported, noEffect: true, permanent: true},
	codes.PermissionDenied:   {cause: fs.ErrPermission, noEffect: true, permanent: true},
	codes.Unauthenticated:    {cause: fs.ErrPermission, noEffect: true, permanent: true},
	codes.FailedPrecondition: {cause: volume.ErrConflict, noEffect: true},
	codes.NotFound:           {cause: volume.ErrNotFound, noEffect: true},
	codes.ResourceExhausted:  {cause: volume.ErrExhausted},
	codes.Aborted:            {cause: volume.ErrPending},
	codes.Unavailable:        {cause: volume.ErrUnavailable},
	codes.DeadlineExceeded:   {cause: context.DeadlineExceeded},
	codes.Canceled:           {cause: context.Canceled},
}

// takesRoom has the calls for which CSI gives RESOURCE_EXHAUSTED the meaning of a refusal.
var takesRoom = map[string]bool{
	pb.Controller_ControllerPublishVolume_FullMethodName:        true,
	pb.Controller_CreateVolume_FullMethodName:                   true,
	pb.Controller_CreateSnapshot_FullMethodName:                 true,
	pb.GroupController_CreateVolumeGroupSnapshot_FullMethodName: true,
}

// noRetry has the calls that CSI forbids repeating as they are after FAILED_PRECONDITION.
var noRetry = map[string]bool{
	pb.Node_NodeExpandVolume_FullMethodName:                     true,
	pb.GroupController_CreateVolumeGroupSnapshot_FullMethodName: true,
}

// replyError is the failure of a call that was sent.
func replyError(method string, st *status.Status, about subject) error {
	f := replies[st.Code()]
	f.code = st.Code()
	f.text = fmt.Sprintf("%v: %s", f.code, about.scrub(st.Message()))
	switch {
	case f.code == codes.ResourceExhausted && oversized(st):
		f.cause = nil // not a want of room: gRPC dropped a message, maybe the reply to a call that worked
	case f.code == codes.ResourceExhausted:
		f.noEffect = takesRoom[method]
	case f.code == codes.FailedPrecondition:
		f.permanent = noRetry[method]
	}
	return &f
}

// oversized tells gRPC's own RESOURCE_EXHAUSTED from a driver's. The text has to be matched: when the
// driver's gRPC server drops a reply, it sends the same code as the driver would, with no details.
func oversized(st *status.Status) bool {
	return strings.Contains(st.Message(), "larger than max")
}

// subject is what a request was made of, and so what a driver may echo.
type subject struct {
	spec       *volume.Spec
	attachment volume.Attachment
	secret     volume.Secret
	tokens     map[string]volume.Token
	// options are the mount options sent, where they are more than the spec's.
	options []string

	// name stands in errors for what has no handle.
	name                          string
	members                       []*volume.Spec
	parameters, mutable, topology map[string]string
}

func (s subject) scrub(text string) string {
	var hide scrub.List
	hide.Secrets(s.secret)
	for _, token := range s.tokens {
		quoted, _ := json.Marshal(token.Value) // as it was sent; a string always encodes
		hide.Secrets(map[string]string{"plain": token.Value, "sent": string(quoted[1 : len(quoted)-1])})
	}
	hide.Options(s.options)
	hide.Values(s.attachment.PublishContext)
	hide.Values(s.parameters)
	hide.Values(s.mutable)
	for _, spec := range append([]*volume.Spec{s.spec}, s.members...) {
		if spec != nil {
			hide.Values(spec.Attributes)
			hide.Options(spec.MountOptions)
		}
	}
	return hide.Text(text)
}
