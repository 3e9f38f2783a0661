package parameters_test

import (
	"path/filepath"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/parameters"
)

const prefix = "csi.storage.k8s.io/"

// naming returns parameters that name a secret for each of the steps, after the step and the template.
func naming(template string, steps ...string) map[string]string {
	out := map[string]string{"tier": "ssd"}
	for _, step := range steps {
		out[prefix+step+"-secret-name"] = step + "-" + template
		out[prefix+step+"-secret-namespace"] = "vault"
	}
	return out
}

func TestAVolumeIsReadAsTheManagerReadsIt(t *testing.T) {
	machine := mounttest.New(t)
	driver := csitest.New(t, csitest.Config{Create: true, Mounter: machine})
	class := capability.StorageClass{Name: "fast", Provisioner: driver.Name()}
	class.Parameters = naming("${pvc.namespace}-${pvc.name}-${pvc.annotations['key']}",
		"provisioner", "controller-publish", "node-stage", "node-publish", "controller-expand", "node-expand", "controller-modify")
	class.Parameters[prefix+"fstype"] = "xfs"
	secrets := volume.StaticSecrets{{Namespace: "vault", Name: "provisioner-default-data-gold"}: {"token": "t"}}
	annotations := map[string]string{"key": "gold"}
	m, err := manager.Open(manager.Config{
		Root:           filepath.Join(machine.Dir(), "root"),
		Mounter:        machine,
		Plugins:        []volume.VolumePlugin{csi.New(driver.Name(), driver.Endpoint())},
		Classes:        capability.Classes{Storage: []capability.StorageClass{class}},
		Secrets:        secrets,
		CreateMetadata: true,
	})
	require.NoError(t, err)
	defer func() { assert.NoError(t, m.Close()) }()
	spec, err := m.Create(t.Context(), manager.CreateRequest{Name: "data", Class: "fast", Size: 1 << 20, Annotations: annotations})
	require.NoError(t, err)
	sent, ok := driver.Calls()[0].Request.(*pb.CreateVolumeRequest)
	require.True(t, ok)

	parsed, err := parameters.ForVolume(class, parameters.Names{Object: sent.GetName(), Name: "data", Annotations: annotations, CreateMetadata: true})
	require.NoError(t, err)
	secret, err := parameters.Resolve(t.Context(), secrets, parsed.Secret)
	require.NoError(t, err)

	assert.Equal(t, sent.GetParameters(), parsed.Parameters)
	assert.Equal(t, sent.GetSecrets(), map[string]string(secret))
	assert.Equal(t, spec.FSType, parsed.FSType)
	assert.Equal(t, spec.Secrets, parsed.Secrets)
	assert.Len(t, parsed.Secrets.All(), 6)
}

func TestSnapshotsAndGroupsHaveKeysOfTheirOwn(t *testing.T) {
	class := capability.SnapshotClass{Parameters: naming("key", "snapshotter", "snapshotter-list", "group-snapshotter", "group-snapshotter-get")}
	want := func(secret, list string) parameters.Snapshot {
		return parameters.Snapshot{
			Parameters: map[string]string{"tier": "ssd"},
			Secret:     volume.SecretRef{Namespace: "vault", Name: secret},
			ListSecret: volume.SecretRef{Namespace: "vault", Name: list},
		}
	}
	single, err := parameters.ForSnapshot(class, parameters.Names{})
	require.NoError(t, err)
	assert.Equal(t, want("snapshotter-key", "snapshotter-list-key"), single)
	group, err := parameters.ForGroupSnapshot(class, parameters.Names{})
	require.NoError(t, err)
	assert.Equal(t, want("group-snapshotter-key", "group-snapshotter-get-key"), group)
}

func TestAnUnknownReservedKeyIsInvalid(t *testing.T) {
	bad := map[string]string{prefix + "typo": "x"}
	_, err := parameters.ForVolume(capability.StorageClass{Name: "fast", Parameters: bad}, parameters.Names{})
	assert.ErrorIs(t, err, volume.ErrInvalid)
	assert.ErrorContains(t, err, `class "fast"`)
	_, err = parameters.ForSnapshot(capability.SnapshotClass{Parameters: bad}, parameters.Names{})
	assert.ErrorIs(t, err, volume.ErrInvalid)
}

func TestResolveWithoutASecret(t *testing.T) {
	secret, err := parameters.Resolve(t.Context(), nil, volume.SecretRef{})
	require.NoError(t, err)
	assert.Nil(t, secret)

	ref := volume.SecretRef{Name: "key"}
	_, err = parameters.Resolve(t.Context(), nil, ref)
	assert.ErrorIs(t, err, volume.ErrInvalid)
	_, err = parameters.Resolve(t.Context(), volume.StaticSecrets{}, ref)
	assert.ErrorIs(t, err, volume.ErrNotFound)
	assert.True(t, volume.Retryable(err))
}
