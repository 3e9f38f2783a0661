package node

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volkit/volkit/volume"
)

// Secrets are never stored, so a repair has only those of the node's own files, or of the call that asks for it.

const giveSecret = "put it in the agent's -f files, or give its file to each reconcile"

// secretWarning tells of the secrets that an acquire has brought along, and that a repair would lack.
func (c *call) secretWarning(ctx context.Context, req AcquireRequest) string {
	var warnings []string
	brought := secrets{sets: c.sets[:1]}
	refs := []volume.SecretRef{req.Spec.Secrets.Attach, req.Spec.Secrets.Stage, cmp.Or(req.PublishSecret, req.Spec.Secrets.Publish)}
	for i, ref := range refs {
		if ref == (volume.SecretRef{}) || slices.Contains(refs[:i], ref) {
			continue
		}
		used, err := brought.Resolve(ctx, ref)
		if err != nil {
			continue
		}
		switch own, err := (ownSecrets{c.n}).Resolve(ctx, ref); {
		case err != nil:
			warnings = append(warnings, fmt.Sprintf("secret %q came only with this command", ref))
		case !maps.Equal(own, used):
			warnings = append(warnings, fmt.Sprintf("secret %q differs from the agent's", ref))
		}
	}
	if len(warnings) == 0 {
		return ""
	}
	return strings.Join(warnings, ", ") + ", and a repair of the volume needs it: " + giveSecret
}

// checkSecrets finds the secrets that a repair would lack. With no agent, a repair has the files that doctor was given.
func (c checkup) checkSecrets(ctx context.Context, s Status) (found []Finding) {
	var resolver volume.SecretResolver = ownSecrets{c.n}
	if c.n.forOneCall {
		resolver = secrets{c.sets, c.n.cfg.Secrets}
	}
	var refs []volume.SecretRef
	needing := map[volume.SecretRef][]string{}
	for _, v := range s.Volumes {
		for _, ref := range v.Secrets {
			if needing[ref] == nil {
				refs = append(refs, ref)
			}
			needing[ref] = append(needing[ref], cmp.Or(v.Name, v.Handle))
		}
	}
	for _, ref := range refs {
		if _, err := resolver.Resolve(ctx, ref); err == nil {
			continue
		}
		volumes := "volume " + needing[ref][0]
		if more := len(needing[ref]) - 1; more > 0 {
			volumes += fmt.Sprintf(" and %d more", more)
		}
		found = append(found, Finding{"secrets", LevelWarning, fmt.Sprintf("secret %q is missing, so %s could not be repaired", ref, volumes), giveSecret})
	}
	return found
}
