package csiserve

import (
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// keyProvisioner is the one key that Kubernetes adds outside its prefix.
const keyProvisioner = "storage.kubernetes.io/csiProvisionerIdentity"

// own leaves out what Kubernetes added, which a plugin would refuse as unknown.
func own(m map[string]string) map[string]string {
	m = maps.Clone(m)
	maps.DeleteFunc(m, func(k, _ string) bool { return strings.HasPrefix(k, wire.KeyPrefix) || k == keyProvisioner })
	if len(m) == 0 {
		return nil
	}
	return m
}

func workloadOf(m map[string]string) volume.WorkloadInfo {
	return volume.WorkloadInfo{
		Name: m[wire.KeyName], Namespace: m[wire.KeyNamespace],
		UID: m[wire.KeyUID], ServiceAccount: m[wire.KeyAccount],
	}
}

func parseTokens(text string) (map[string]volume.Token, error) {
	if text == "" {
		return nil, nil
	}
	var sent map[string]struct {
		Token   string    `json:"token"`
		Expires time.Time `json:"expirationTimestamp"`
	}
	if json.Unmarshal([]byte(text), &sent) != nil {
		return nil, verdict.Invalidf("%s must be JSON as kubelet writes it", wire.KeyTokens)
	}
	tokens := map[string]volume.Token{}
	for audience, t := range sent {
		tokens[audience] = volume.Token{Value: t.Token, Expires: t.Expires}
	}
	return tokens, nil
}
