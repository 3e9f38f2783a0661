package volume

import (
	"context"
	"fmt"
	"io"
	"time"
)

// SecretRef names a secret. The zero value names none. References are stored; secrets never are.
type SecretRef struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String returns "namespace/name", or the name alone.
func (r SecretRef) String() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

// SecretRefs names the secret for each step of a volume.
type SecretRefs struct {
	// Attach serves Detach too.
	Attach     SecretRef `json:"attach,omitzero"`
	Stage      SecretRef `json:"stage,omitzero"`
	Publish    SecretRef `json:"publish,omitzero"`
	Expand     SecretRef `json:"expand,omitzero"`
	NodeExpand SecretRef `json:"nodeExpand,omitzero"`
	Modify     SecretRef `json:"modify,omitzero"`
}

// All returns the references that are set.
func (r SecretRefs) All() []SecretRef {
	var set []SecretRef
	for _, ref := range [...]SecretRef{r.Attach, r.Stage, r.Publish, r.Expand, r.NodeExpand, r.Modify} {
		if ref != (SecretRef{}) {
			set = append(set, ref)
		}
	}
	return set
}

// Secret holds credentials for one call. It prints, and marshals to JSON, as "[redacted]".
type Secret map[string]string

// Format hides the contents from every fmt verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted]") }

// MarshalJSON hides the contents from structured logs.
func (Secret) MarshalJSON() ([]byte, error) { return []byte(`"[redacted]"`), nil }

// Token proves a workload's identity. Like a Secret, it prints and marshals as "[redacted]".
type Token struct {
	Value   string
	Expires time.Time
}

// Format hides the token from every fmt verb.
func (Token) Format(f fmt.State, verb rune) { Secret{}.Format(f, verb) }

// MarshalJSON hides the token from structured logs.
func (Token) MarshalJSON() ([]byte, error) { return Secret{}.MarshalJSON() }

// SecretResolver fetches a secret. It is asked again for each call, so a rotated secret takes effect at once.
type SecretResolver interface {
	Resolve(ctx context.Context, ref SecretRef) (Secret, error)
}

// StaticSecrets is a SecretResolver over a fixed set.
type StaticSecrets map[SecretRef]Secret

// Resolve returns the secret, or an error that wraps ErrNotFound.
func (s StaticSecrets) Resolve(_ context.Context, ref SecretRef) (Secret, error) {
	secret, ok := s[ref]
	if !ok {
		return nil, fmt.Errorf("secret %q: %w", ref, ErrNotFound)
	}
	return secret, nil
}
