package csi

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/volume"
)

// Settings returns those given by [WithSettings] or [WithSettingsFrom].
func (p *Plugin) Settings() volume.DriverSettings {
	if p.source == nil {
		return volume.DriverSettings{}
	}
	return p.source(p.name)
}

// withDefaults returns spec with the driver's default filesystem, if it names none.
func (p *Plugin) withDefaults(spec *volume.Spec) *volume.Spec {
	fsType := p.Settings().DefaultFSType
	if fsType == "" || spec.FSType != "" || spec.Block {
		return spec
	}
	spec = spec.Clone()
	spec.FSType = fsType
	return spec
}

// Describe refuses a spec that could not be sent to the driver or that its settings rule
// out, and gives the traits that follow from them. An inline volume needs no handle yet.
func (p *Plugin) Describe(spec *volume.Spec) (volume.Traits, error) {
	check := p.checkSpec
	if spec != nil && spec.Ephemeral {
		check = p.checkNewSpec
	}
	if err := check(spec); err != nil {
		return volume.Traits{}, failed("", spec, err)
	}
	settings := p.Settings()
	spec = p.withDefaults(spec)
	keep, err := keepsOwnership(spec, settings.FSGroupPolicy)
	if err := cmp.Or(checkLifecycle(spec, settings), err); err != nil {
		return volume.Traits{}, failed("", spec, err)
	}
	return volume.Traits{
		Ephemeral:     spec.Ephemeral,
		Unmounted:     p.unmounted,
		KeepOwnership: keep,
		GroupIgnored:  groupIgnored(spec, settings.FSGroupPolicy),
		SELinuxMount:  settings.SELinuxMount && !spec.Block,
		Republish:     settings.Republish,
		TokenRequests: slices.Clone(settings.TokenRequests),
	}, nil
}

func checkLifecycle(spec *volume.Spec, settings volume.DriverSettings) error {
	switch {
	case spec.Ephemeral && !settings.Ephemeral:
		return invalid("driver %q is not known to take inline volumes: if it does, list Ephemeral among the volumeLifecycleModes of its settings", spec.Driver)
	case spec.Ephemeral && spec.Block:
		return invalid("an inline volume cannot be a block device: create a volume instead")
	case !spec.Ephemeral && settings.NoPersistent:
		return invalid("driver %q takes only inline volumes, by its settings (volumeLifecycleModes): ask for an ephemeral volume", spec.Driver)
	}
	return nil
}

// keepsOwnership is kubelet's rule, whose default spares what may be a shared filesystem.
func keepsOwnership(spec *volume.Spec, policy volume.FSGroupPolicy) (bool, error) {
	never := spec.Block || spec.ReadOnly || spec.AccessMode == volume.ReadOnlyMany
	switch policy {
	case volume.FSGroupNone:
		return true, nil
	case volume.FSGroupFile:
		return never, nil
	case "", volume.FSGroupReadWriteOnceWithFSType:
		return never || spec.FSType == "" || spec.AccessMode == volume.ReadWriteMany && !spec.Ephemeral, nil
	}
	return false, invalid("the fsGroupPolicy of driver %q is %.64q: use %s, %s or %s",
		spec.Driver, policy, volume.FSGroupReadWriteOnceWithFSType, volume.FSGroupFile, volume.FSGroupNone)
}

// groupIgnored explains the cases of keepsOwnership that nobody asked for.
func groupIgnored(spec *volume.Spec, policy volume.FSGroupPolicy) string {
	byDefault, _ := keepsOwnership(spec, policy)
	anyway, _ := keepsOwnership(spec, volume.FSGroupFile)
	switch {
	case !byDefault || anyway || policy == volume.FSGroupNone:
		return ""
	case spec.AccessMode == volume.ReadWriteMany && !spec.Ephemeral:
		return "the volume is ReadWriteMany: set the driver's fsGroupPolicy to File"
	}
	return "the volume names no filesystem: name one, give the driver a default filesystem, or set its fsGroupPolicy to File"
}

// reserved ignores case, as some drivers do.
func reserved(key, _ string) bool {
	return slices.ContainsFunc([]string{wire.KeyName, wire.KeyNamespace, wire.KeyUID, wire.KeyAccount, wire.KeyEphemeral, wire.KeyTokens},
		func(ours string) bool { return strings.EqualFold(key, ours) })
}

// attributes returns the spec's, but for those by which it could pass for another workload.
func attributes(spec *volume.Spec) map[string]string {
	for key, value := range spec.Attributes {
		if reserved(key, value) {
			own := maps.Clone(spec.Attributes)
			maps.DeleteFunc(own, reserved)
			return own
		}
	}
	return spec.Attributes
}

// publishMaps returns the volume context and the secrets of a publish.
func publishMaps(req volume.SetUpRequest, settings volume.DriverSettings) (volumeContext, secrets map[string]string, err error) {
	added := map[string]string{}
	if w := req.WorkloadInfo; settings.WorkloadInfo {
		added[wire.KeyName], added[wire.KeyNamespace], added[wire.KeyUID], added[wire.KeyAccount] = w.Name, w.Namespace, w.UID, w.ServiceAccount
	}
	if settings.WorkloadInfo || req.Spec.Ephemeral {
		added[wire.KeyEphemeral] = strconv.FormatBool(req.Spec.Ephemeral)
	}
	if err := cmp.Or(checkLifecycle(req.Spec, settings), checkMap("workload information", added)); err != nil {
		return nil, nil, err
	}
	secrets = req.Secret
	if len(settings.TokenRequests) > 0 {
		tokens, err := encodeTokens(settings.TokenRequests, req.Tokens)
		switch {
		case err != nil:
			return nil, nil, err
		case settings.TokensInSecret:
			secrets = map[string]string{wire.KeyTokens: tokens}
			maps.Copy(secrets, req.Secret)
		default:
			added[wire.KeyTokens] = tokens
		}
	}
	if len(added) == 0 {
		return attributes(req.Spec), secrets, nil
	}
	maps.Copy(added, attributes(req.Spec))
	return added, secrets, nil
}

// encodeTokens writes the tokens that the driver asks for, and no others, as kubelet does.
func encodeTokens(requests []volume.TokenRequest, tokens map[string]volume.Token) (string, error) {
	type entry struct {
		Token   string  `json:"token"`
		Expires *string `json:"expirationTimestamp"`
	}
	all, size := map[string]entry{}, 0
	for _, r := range requests {
		token := tokens[r.Audience]
		switch size += len(token.Value); {
		case token.Value == "":
			return "", invalid("the driver's settings ask for a token for audience %.200q, and the request has none", r.Audience)
		case size > volume.MaxMapSize || !utf8.ValidString(token.Value):
			return "", invalid("the tokens must be UTF-8 text of at most %d bytes together", volume.MaxMapSize)
		}
		e := entry{Token: token.Value}
		if !token.Expires.IsZero() {
			e.Expires = new(token.Expires.UTC().Format(time.RFC3339))
		}
		all[r.Audience] = e
	}
	text, _ := json.Marshal(all) // strings always encode
	return string(text), nil
}
