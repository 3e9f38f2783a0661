package node

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

const (
	socketFile  = "agent.sock"
	routePrefix = "/v1/"
	// maxRequest has room for the most manifests that one call may bring, in base64.
	maxRequest = manifest.MaxSize * 3 / 2
)

// envelope is the keys that any request may have beside its own.
type envelope struct {
	inputs
	Timeout string `json:"timeout,omitempty"`
}

// encode writes one object with the keys of req and those of the envelope.
func encode[Req any](ctx context.Context, in inputs, req Req) ([]byte, error) {
	e := envelope{inputs: inputs{Drivers: in.Drivers}}
	if deadline, ok := ctx.Deadline(); ok {
		e.Timeout = max(time.Until(deadline), 1).String()
	}
	keys := map[string]json.RawMessage{}
	if err := errors.Join(recode(req, &keys), recode(e, &keys)); err != nil {
		return nil, verdict.Invalidf("%v", err)
	}
	object := map[string]any{}
	for key, value := range keys {
		// The encoder mends bad UTF-8 with this escape, which would make two names one.
		if bytes.Contains(bytes.ReplaceAll(value, []byte(`\\`), nil), []byte(`\ufffd`)) {
			return nil, verdict.Invalidf("names and paths must be UTF-8 text")
		}
		object[key] = value
	}
	// The files come last, so that they are encoded once. Their names only show in errors, and may be mended.
	if len(in.Files) > 0 {
		object["files"] = in.Files
	}
	return json.Marshal(object)
}

// decode refuses a key that it does not know, as a misspelt "readOnly" must not give a writable volume.
func decode[Req any](body []byte) (e envelope, req Req, _ error) {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if len(bytes.TrimSpace(body)) == 0 {
		return e, req, nil
	}
	var keys map[string]json.RawMessage
	if !isText(body) || json.Unmarshal(body, &keys) != nil {
		return e, req, verdict.Invalidf("the body must be one JSON object, in UTF-8")
	}
	err := errors.Join(takeKey(keys, "drivers", &e.Drivers), takeKey(keys, "files", &e.Files), takeKey(keys, "timeout", &e.Timeout))
	if err == nil {
		err = recode(keys, &req)
	}
	if err != nil {
		return e, req, verdict.Invalidf("%.300s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return e, req, nil
}

// takeKey moves a key, if it is there, out of an object and into to.
func takeKey[To any](object map[string]json.RawMessage, key string, to *To) error {
	value, ok := object[key]
	if !ok {
		return nil
	}
	delete(object, key)
	if err := unmarshalStrict(value, to); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// escapes matches each escape in JSON, and captures a surrogate that lacks its other half.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f])|\\.`)

// isText reports whether the decoder would mend nothing in body, which would make two names one.
func isText(body []byte) bool {
	return utf8.Valid(body) && (!bytes.Contains(body, []byte(`\u`)) ||
		!slices.ContainsFunc(escapes.FindAllSubmatch(body, -1), func(m [][]byte) bool { return m[1] != nil }))
}

func recode[From, To any](from From, to *To) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return unmarshalStrict(data, to)
}

func unmarshalStrict[To any](data []byte, to *To) error {
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	return strict.Decode(to)
}

// post makes the one request that a connection is for.
func post(conn net.Conn, name string, body []byte) (*http.Response, error) {
	req, err := http.NewRequest(http.MethodPost, "http://volkit"+routePrefix+name, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	sendErr := req.Write(conn) // an agent that refuses it early has still answered
	reply, err := http.ReadResponse(bufio.NewReader(conn), req)
	if err != nil {
		return nil, errors.Join(sendErr, err)
	}
	return reply, nil
}

// failure is the body of every answer but 200.
type failure[Res any] struct {
	Error wireError `json:"error"`
	// Result is what the command got done.
	Result Res `json:"result,omitzero"`
}

type wireError struct {
	Message         string   `json:"message"`
	Causes          []string `json:"causes,omitempty"`
	Retryable       bool     `json:"retryable"`
	MayHaveHappened bool     `json:"mayHaveHappened"`
}

// causes are the errors that keep their identity on the wire. The first that fits gives the HTTP status.
var causes = []struct {
	name   string
	err    error
	status int
}{
	{"invalid", volume.ErrInvalid, http.StatusBadRequest},
	{"needs-size", ErrNeedsSize, http.StatusBadRequest},
	{"unknown-feature", capability.ErrUnknownFeature, http.StatusBadRequest},
	{"not-found", volume.ErrNotFound, http.StatusNotFound},
	{"unknown-class", capability.ErrUnknownClass, http.StatusNotFound},
	{"no-plugin", registry.ErrNoPluginMatched, http.StatusNotFound},
	{"several-plugins", registry.ErrMultiplePluginsMatched, http.StatusConflict},
	{"conflict", volume.ErrConflict, http.StatusConflict},
	{"duplicate-plugin", registry.ErrDuplicatePlugin, http.StatusConflict},
	{"locked", manager.ErrLocked, http.StatusConflict},
	{"busy", mount.ErrBusy, http.StatusConflict},
	{"unsupported", errors.ErrUnsupported, http.StatusUnprocessableEntity},
	{"permission", fs.ErrPermission, http.StatusForbidden},
	{"exhausted", volume.ErrExhausted, http.StatusInsufficientStorage},
	{"unavailable", volume.ErrUnavailable, http.StatusServiceUnavailable},
	{"unreachable", capability.ErrUnreachable, http.StatusServiceUnavailable},
	{"pending", volume.ErrPending, http.StatusServiceUnavailable},
	{"closed", manager.ErrClosed, http.StatusServiceUnavailable},
	{"cancelled", context.Canceled, http.StatusServiceUnavailable},
	{"timeout", context.DeadlineExceeded, http.StatusGatewayTimeout},
	{"damaged", manager.ErrDamaged, http.StatusInternalServerError},
	{"needs-rebuild", manager.ErrNeedsRebuild, http.StatusInternalServerError},
	{"version", manager.ErrVersion, http.StatusInternalServerError},
	{"not-mounted", manager.ErrNotMounted, http.StatusInternalServerError},
	{"still-mounted", manager.ErrStillMounted, http.StatusInternalServerError},
	{"foreign-mount", manager.ErrForeignMount, http.StatusInternalServerError},
	{"dead", mount.ErrDead, http.StatusInternalServerError},
	{"hung", mount.ErrHung, http.StatusInternalServerError},
}

func describe(err error) (wireError, int) {
	w := wireError{Message: err.Error(), Retryable: volume.Retryable(err), MayHaveHappened: volume.MayHaveHappened(err)}
	status := http.StatusInternalServerError
	for _, cause := range causes {
		if !errors.Is(err, cause.err) {
			continue
		}
		if len(w.Causes) == 0 {
			status = cause.status
		}
		w.Causes = append(w.Causes, cause.name)
	}
	return w, status
}

func (w wireError) restore() error {
	return &volume.Error{Err: &w, NoEffect: !w.MayHaveHappened, Permanent: !w.Retryable}
}

func (w *wireError) Error() string { return w.Message }

func (w *wireError) Unwrap() (errs []error) {
	for _, cause := range causes {
		if slices.Contains(w.Causes, cause.name) {
			errs = append(errs, cause.err)
		}
	}
	return errs
}
